// The page of a run with every kind of event.

const assert = require("node:assert/strict");
const { fitsAPhone, imageWidths, open, shows } = require("./open.cjs");

open(async (page) => {
  await shows(page.locator(".masthead"), "eventful", "Not passed", "Submitted It answered.");
  await shows(page.locator(".tiles"), "Score 0", "Steps 4 m", "1 min 5 s in 2 pods", "4,007 1,600 cached", "$0.0080");
  await shows(page.locator(".tiles"), "Waiting 2.5 s Scoring 40 ms");
  await shows(page.locator("aside"), "From the scorer March is not May.");
  await shows(page.locator("aside"), "March Expected May", "Model 6 s Tools 3.1 s", "packages.example.com:443 × 2");
  await shows(page.locator("aside"), "plot.png", "kubectl agentrun get-files -n team eventful");
  await shows(
    page.locator(".timeline"),
    ...["Starting over because the node was lost", "Forked from parent: 2 files", "1 skipped", "Task of the parent"],
    ...["Step 1 of the parent", "Now by month.", "Step 1 1.5 s · 1,000 in, 50 out · $0.0020", "It needs pandas."],
    ...["Error 700 ms pip install pandas Held for approval Approved Only this once.", "Connection denied"],
    ...["403\\u{1b}[2J\\u{202e}", "Step 2", "drawn", "Resumed", "Conversation summarised", "Step 3", "Steps left"],
    ...["Which month won?", "python3 agent.py", "Through the relay. over budget", "assistant Reworded.", "one, two"],
  );

  const step = (number) => page.locator(".step:not(.inherited)").nth(number - 1);
  assert.deepEqual(await imageWidths(step(2)), [3]);
  await shows(step(2), "plot.png, as the run left it");
  assert.deepEqual(await imageWidths(step(3)), [3, 3]);
  await shows(step(4), "weather city Oslo Snow.");
  assert.deepEqual(await imageWidths(page.locator("aside")), [3, 90]);

  const ink = () => page.evaluate(() => getComputedStyle(document.body).color);
  const inLight = await ink();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await ink(), inLight);
  await fitsAPhone(page);
});
