//! On real gVisor pods, with the controller and the gateway killed midway.

use std::time::Instant;

use agentrun_e2e::script::{INPUT_TOKENS, OUTPUT, OUTPUT_TOKENS, bash, submit};
use futures::future::join_all;
use serde_json::json;

use super::{Exam, is_full};
use crate::harness::{COMPONENTS, exclusive};

#[tokio::test]
async fn the_mean_is_exact_although_the_controller_and_the_gateway_are_killed() {
    let (items, parallelism) = if is_full() { (200, 12) } else { (8, 3) };
    exclusive(json!({}), async |t| {
        let model = t.script("usual", [bash("cat input/guess"), submit(OUTPUT)]).await;
        // One item's call is held, so the kills land in the middle of the batch and of a call, at any speed.
        t.script("middle", [bash("cat input/guess"), submit(OUTPUT).held()]).await;
        let script = |item| if item == items / 2 { "middle" } else { "usual" };
        let inputs = json!([{"path": "guess", "text": "$(item.guess)"}]);
        let template = json!({"prompt": "Answer item $(item.id).", "model": model, "inputs": inputs});

        let disturbed = async {
            let began = Instant::now();
            let spec = json!({"template": template, "parallelism": parallelism});
            let exam = Exam::start(t, "real", items, script, spec).await;
            exam.until_finished(items / 2 - parallelism).await;
            t.requests("middle", 2).await;
            join_all(COMPONENTS.map(|component| t.kill(component))).await;
            // The call that was cut off is made again.
            t.requests("middle", 3).await;
            t.release("middle", 1).await;
            exam.until_finished(items).await;
            println!("scale: real: {items} items at parallelism {parallelism} took {:.0?}", began.elapsed());
            exam
        };
        t.at_parallelism(parallelism, disturbed).await.check(2 * (INPUT_TOKENS + OUTPUT_TOKENS), 1..=parallelism).await;
    })
    .await;
}
