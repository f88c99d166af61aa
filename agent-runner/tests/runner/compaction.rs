//! A context that fills up.

use agentrun_protocol::journal::{Event, MAX_RECORD_BYTES};
use axum::response::Response;

use crate::gateway::Gateway;
use crate::pod;
use crate::replies::{bash, call, calls, error, prose, submit};

pub fn full() -> Response {
    error(400, "This model's maximum context length is 4096 tokens.", 0)
}

fn compactions(gateway: &Gateway) -> Vec<String> {
    let text = |event: &Event| if let Event::Compacted { summary, .. } = event { Some(summary.clone()) } else { None };
    gateway.run().events().filter_map(text).collect()
}

#[tokio::test]
async fn a_refused_conversation_becomes_a_summary_that_is_metered_and_is_no_step() {
    let gateway = Gateway::start([bash("seq 3000"), full(), full(), prose("I counted."), submit("42")]).await;
    assert_eq!(pod::run(&gateway).await.reason, "Submitted");
    let run = gateway.run();
    let summary = &run.records.last().unwrap().summary;
    assert_eq!((summary.steps, summary.total_tokens()), (2, 39));
    assert_eq!(run.model_requests[3].get("tools"), None);
    let [refused, taken] = [2, 3].map(|request| run.shown(request).concat());
    assert!(taken.len() < refused.len() * 2 / 3 && taken.contains("6 times 7"), "{taken}");

    let messages = run.model_requests[4]["messages"].as_array().unwrap();
    assert!(messages[1..].iter().all(|message| message["role"] == "user"), "{messages:?}");
    let shown = run.shown(4).concat();
    assert!(["6 times 7", "I counted.", "seq 3000", "2999\n3000"].iter().all(|part| shown.contains(part)), "{shown}");
}

#[tokio::test]
async fn context_tokens_compacts_before_the_server_objects_and_a_digest_stands_in_for_a_summary() {
    let commands = ["echo early", "true", "true", "seq 3000"];
    let gateway = Gateway::start(commands.map(bash).into_iter().chain([prose(" "), submit("42")])).await;
    gateway.agent(|agent| agent.model.context_tokens = Some(2000));
    assert_eq!(pod::run(&gateway).await.reason, "Submitted");
    let [text] = compactions(&gateway).try_into().unwrap();
    assert!(text.contains("# The work so far\n[called execute_bash]") && text.contains("[result] early"), "{text}");
    assert!(gateway.run().shown(5).concat().len() < 2000 * 4);
}

#[tokio::test]
async fn a_summary_counts_against_the_limits() {
    let gateway = Gateway::start([bash("true"), full(), prose("Notes.")]).await;
    gateway.control(|controls| controls.limits.max_total_tokens = Some(26));
    assert_eq!(pod::run(&gateway).await.reason, "TokenLimit");
    assert_eq!((gateway.run().model_requests.len(), compactions(&gateway).len()), (3, 1));
}

#[tokio::test]
async fn what_cannot_or_may_not_be_compacted_ends_the_run() {
    let always_full = || std::iter::repeat_with(full).take(20);
    for (steps, stops, context_tokens, advice, most_calls) in [
        (1, true, None, "onContextFull is Stop", 2),
        (0, false, None, "into inputs", 1),
        (0, false, Some(256), "into inputs", 0),
        (1, false, None, "into inputs", 12),
    ] {
        let gateway = Gateway::start((0..steps).map(|_| bash("seq 3000")).chain(always_full())).await;
        gateway.agent(|agent| (agent.stop_when_context_is_full, agent.model.context_tokens) = (stops, context_tokens));
        let outcome = pod::run(&gateway).await;
        assert!(outcome.reason == "ContextFull" && outcome.message.contains(advice), "{outcome:?}");
        assert!(gateway.run().model_requests.len() <= most_calls);
    }
}

#[tokio::test]
async fn images_outgrow_neither_a_request_nor_a_record() {
    let views = vec![call("str_replace_editor", r#"{"command": "view", "path": "large.gif"}"#); 6];
    let gateway = Gateway::start([calls(&views), prose("A cat."), submit("cat")]).await;
    std::fs::write(gateway.workspace.path().join("large.gif"), [&b"GIF89a"[..], &vec![0; 3_400_000]].concat()).unwrap();
    assert_eq!(pod::run(&gateway).await.reason, "Submitted");
    assert!(compactions(&gateway)[0].contains("View it again"));
    let run = gateway.run();
    assert_eq!(run.results().iter().filter(|result| result.contains("too large to show now")).count(), 2);
    assert!(run.largest_record < MAX_RECORD_BYTES);
    assert!(run.model_requests[2].to_string().len() < 100_000);
}
