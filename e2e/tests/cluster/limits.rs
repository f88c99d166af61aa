//! Limits and cancellation, from the spec to a runner that is at work.

use agentrun_crds::{AgentRun, Phase};
use agentrun_e2e::script::{INPUT_TOKENS, OUTPUT_TOKENS, bash, submit};
use futures::{AsyncBufReadExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use serde_json::json;

use crate::harness::{Test, merged, test, within};

const DRAFT: &str = "echo 41 >/workspace/output/answer.txt";

/// The answer, and the number of files that were kept.
fn kept(run: &AgentRun) -> (Option<&str>, Option<i64>) {
    let result = run.state().result.as_ref().unwrap();
    (result.answer.as_deref(), result.outputs.as_ref().map(|outputs| outputs.files))
}

/// Only its log shows that a runner has heard of a change.
async fn until_logged(t: &Test, pod: &str, text: &str) {
    let params = LogParams { container: Some("runner".into()), follow: true, ..LogParams::default() };
    let lines = t.api::<Pod>().log_stream(pod, &params).await.unwrap().lines();
    assert!(within(text, lines.try_any(|line| std::future::ready(line.contains(text)))).await.unwrap());
}

#[tokio::test]
async fn cancelling_or_a_deadline_breaks_off_a_long_command_and_keeps_the_outputs() {
    test(async |t| {
        let stops = [
            ("cancelled", json!({"cancel": true}), "Cancelled", None),
            ("overdue", json!({"limits": {"deadlineSeconds": 1}}), "DeadlineExceeded", Some("41")),
        ];
        for (name, ..) in &stops {
            t.scripted(name, [bash(DRAFT), bash("sleep 600")], json!({})).await;
        }
        for (name, spec, reason, answer) in stops {
            let busy = |run: &AgentRun| run.state().progress.as_ref().is_some_and(|progress| progress.steps == 2);
            t.until(name, "to start its long command", busy).await;
            t.patch::<AgentRun>(name, json!({"spec": spec})).await.unwrap();
            assert_eq!(kept(&t.ends(name, Phase::Failed, reason).await), (answer, Some(1)));
        }
    })
    .await;
}

#[tokio::test]
async fn tokens_and_cost_end_a_run_with_their_own_reasons() {
    test(async |t| {
        // Each allows two calls. At this price, a call costs $0.11.
        let pricing = json!({"pricing": {"inputPerMillion": "1000", "outputPerMillion": "1000"}});
        let budgets = [
            ("tokens", json!({"maxTotalTokens": 2 * (INPUT_TOKENS + OUTPUT_TOKENS)}), "TokenLimit"),
            ("cost", json!({"maxCostUSD": "0.2"}), "CostLimit"),
        ];
        for (name, limits, _) in &budgets {
            let model = t.script(name, [bash(DRAFT), bash("true")]).await;
            t.run(name, json!({"model": merged(model, pricing.clone()), "limits": limits})).await;
        }
        for (name, _, reason) in budgets {
            assert_eq!(kept(&t.ends(name, Phase::Failed, reason).await), (Some("41"), Some(1)));
            let requests = t.requests(name, 0).await;
            assert_eq!(requests.len(), 2);
            // The scripted usage is far below the prompt's real size, so the warning may come before either call.
            crate::harness::assert_contains(&json!(requests[1]).to_string(), "last step");
        }
    })
    .await;
}

#[tokio::test]
async fn raising_max_steps_reaches_a_run_that_is_on_its_last_step() {
    test(async |t| {
        let turns = [bash("true").expecting("last step").held(), submit("42").expecting("was raised")];
        t.scripted("extended", turns, json!({"limits": {"maxSteps": 1}})).await;
        t.requests("extended", 1).await;
        t.patch::<AgentRun>("extended", json!({"spec": {"limits": {"maxSteps": 50}}})).await.unwrap();
        let run = t.until("extended", "to run", |run: &AgentRun| run.state().phase == Some(Phase::Running)).await;
        until_logged(t, run.state().pod_name.as_ref().unwrap(), r#""max_steps":50"#).await;
        t.release("extended", 0).await;
        assert_eq!(t.answer("extended").await, "42");
    })
    .await;
}
