// The page of a batch in which every text is the second argument, which is markup and shell syntax.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { fitsAPhone, imageWidths, open, settled, shows } = require("./open.cjs");

const hostile = process.argv[3];

open(async (page) => {
  await shows(page.locator("main"), "Not finished", hostile, "2 of 3 runs had ended", "the first 1 run only");
  await shows(page.locator(".item"), `${hostile} ${hostile}`);
  await page.locator(".item").click();
  await settled(page);
  for (const part of await page.locator("dialog :is(h1, .why, .answer, .list li, .step, .said, .reasoning)").all()) {
    assert((await part.textContent()).includes("onerror=hit()"), await part.innerHTML());
  }
  await shows(page.locator("dialog aside"), `From the scorer ${hostile}`);
  await shows(page.locator(".timeline"), "This image can't be shown.");
  assert.deepEqual(await imageWidths(page.locator("aside")), [3, 90]);

  assert.equal(await page.locator("svg, a, iframe, object, [onerror], [onload], img:not([src^='data:'])").count(), 0);
  assert.equal(await page.locator("script:not([type='application/gzip'])").count(), 1);
  const markup = () => {
    document.body.innerHTML = "<b>";
  };
  // The refusal is logged, which would count as a fault of the page under test.
  const probe = await page.context().browser().newPage();
  await probe.goto(page.url());
  await assert.rejects(probe.evaluate(markup), /TrustedHTML/);

  await page.getByRole("dialog").getByRole("combobox").selectOption({ index: 1 });
  await settled(page);
  const command = await page.locator("dialog .notice code").textContent();
  const words = execFileSync("sh", ["-c", `printf '%s\\n' ${command}`], { encoding: "utf8" });
  const expected = `kubectl agentrun report -n team abatch/hostile`.split(" ");
  assert.deepEqual(words.trimEnd().split("\n"), [
    ...expected,
    `--item=${hostile}`,
    "--sample=1",
    `--variant=${hostile}`,
  ]);
  await fitsAPhone(page);
});
