//! Model calls that were paid for and gave no reply count once, whatever became of them.

use std::convert::Infallible;

use agentrun_protocol::Blame;
use agentrun_protocol::assignment::{Pricing, Protocol};
use agentrun_protocol::journal::Summary;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::gateway::{Gateway, Run, cancellation};
use crate::pod::{self, Pod};
use crate::replies::{error, submit};

/// These events, and then the end of the connection or else silence.
fn partial(events: &[Value], hangs: bool) -> Response {
    let text: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    let body = stream::iter([Ok::<_, Infallible>(text)]).chain(stream::pending().take(hangs.into()));
    ([("content-type", "text/event-stream")], Body::from_stream(body)).into_response()
}

/// Ten tokens by the estimate.
fn words() -> Value {
    json!({"choices": [{"delta": {"content": "word".repeat(10)}}]})
}

fn summary(run: &Run) -> Summary {
    run.records.last().map(|record| record.summary.clone()).unwrap_or_default()
}

fn prompt_tokens(run: &Run) -> u64 {
    run.model_requests[0].to_string().len().div_ceil(4) as u64
}

async fn until_pending(gateway: &Gateway, output_tokens: u64) {
    let is_stored = |run: &Run| summary(run).pending.is_some_and(|usage| usage.output_tokens == output_tokens);
    gateway.until("the call to be on record", is_stored).await;
}

#[tokio::test]
async fn a_call_that_dies_with_its_pod_counts_once_and_a_limit_that_it_uses_up_is_not_the_agents() {
    let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 5000}}});
    let block = json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}});
    let delta = json!({"type": "text_delta", "text": "word".repeat(10)});
    let events = [start, block, json!({"type": "content_block_delta", "index": 0, "delta": delta})];
    let gateway = Gateway::start([partial(&events, true), partial(&events, true)]).await;
    let pricing = Some(Pricing { input: 1e6, output: 2e6, ..Pricing::default() });
    gateway.agent(|agent| (agent.model.protocol, agent.model.pricing) = (Protocol::Anthropic, pricing));
    gateway.control(|controls| controls.limits.max_total_tokens = Some(10_000));
    for calls in [1, 2] {
        let pod = Pod::start(&gateway).await;
        gateway.until("the call", |run| run.model_requests.len() == calls).await;
        until_pending(&gateway, 10).await;
        pod::signal(&pod.runner, Signal::KILL);
        gateway.change(|run| run.assignment.attempt += 1);
    }
    let outcome = pod::run(&gateway).await;
    assert_eq!((&*outcome.reason, outcome.blame), ("TokenLimit", Blame::Platform), "{outcome:?}");
    let spent = summary(&gateway.run());
    assert_eq!((spent.steps, spent.input_tokens, spent.output_tokens), (0, 10_000, 20));
    assert_eq!((spent.cost_usd, spent.pending, gateway.run().model_requests.len()), (Some(10_040.0), None, 2));
}

#[tokio::test]
async fn a_try_counts_only_if_the_provider_began_on_it() {
    let busy = json!({"error": {"message": "overloaded"}});
    let tries = [error(503, "busy", 1), partial(&[busy], false), partial(&[words()], false), submit("42")];
    let gateway = Gateway::start(tries).await;
    assert!(pod::run(&gateway).await.succeeded);
    let (spent, prompt) = (summary(&gateway.run()), prompt_tokens(&gateway.run()));
    assert_eq!((spent.steps, spent.input_tokens, spent.output_tokens), (1, prompt + 10, 10 + 3));
}

#[tokio::test]
async fn retries_stop_at_a_limit() {
    let gateway = Gateway::start([partial(&[words()], false), submit("42")]).await;
    gateway.control(|controls| controls.limits.max_total_tokens = Some(50));
    let outcome = pod::run(&gateway).await;
    assert_eq!((&*outcome.reason, outcome.blame), ("TokenLimit", Blame::Platform), "{outcome:?}");
    assert_eq!(gateway.run().model_requests.len(), 1);
}

#[tokio::test]
async fn a_cancelled_call_counts_unless_it_was_still_in_the_queue() {
    for queues in [false, true] {
        let gateway = Gateway::start([partial(&[words()], true)]).await;
        gateway.change(|run| run.queues = queues);
        let mut pod = Pod::start(&gateway).await;
        gateway.until("the call", |run| run.model_calls == 1).await;
        if !queues {
            until_pending(&gateway, 10).await;
        }
        gateway.control(|controls| controls.stop = Some(cancellation()));
        pod.ends().await;
        let expected = if queues { 0 } else { prompt_tokens(&gateway.run()) + 10 };
        assert_eq!(summary(&gateway.run()).total_tokens(), expected);
    }
}
