//! Providers that fail.

use std::time::{Duration, Instant};

use agentrun_protocol::assignment::Protocol;
use agentrun_protocol::journal::Event;
use agentrun_protocol::wire::Code;
use axum::Json;
use axum::response::IntoResponse;
use serde_json::json;

use crate::gateway::{Gateway, refusal};
use crate::pod;
use crate::replies::{bash, bash_call, calls_ending, error, submit, submit_call};

#[tokio::test]
async fn passing_faults_are_retried_and_nothing_from_a_cut_reply_runs() {
    let cut = calls_ending(&[bash_call("touch ran")], None);
    let faults = [cut, refusal(Code::Unreachable), refusal(Code::Unavailable), error(429, "", 0), error(503, "", 0)];
    let gateway = Gateway::start(faults.into_iter().chain([submit("42")])).await;

    assert_eq!(pod::run(&gateway).await.reason, "Submitted");
    assert_eq!(gateway.file("ran"), None);
    let run = gateway.run();
    assert_eq!(run.model_requests, vec![run.model_requests[0].clone(); 6]);
    assert_eq!(run.records.last().unwrap().summary.steps, 1);
}

#[tokio::test]
async fn retry_after_is_waited_for() {
    let gateway = Gateway::start([error(429, "", 2000), submit("42")]).await;
    let start = Instant::now();
    assert_eq!(pod::run(&gateway).await.reason, "Submitted");
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn retries_end_with_the_providers_words() {
    let gateway = Gateway::start((0..20).map(|_| error(500, "on fire", 0))).await;
    let outcome = pod::run(&gateway).await;
    assert_eq!((outcome.succeeded, &*outcome.reason), (false, "ModelError"));
    assert_eq!(outcome.message, "after 8 tries, the provider answered 500 Internal Server Error: on fire");
    assert_eq!(gateway.run().model_requests.len(), 8);
}

#[tokio::test]
async fn a_refusal_ends_the_run_at_once() {
    let with_status_200 = Json(json!({"error": {"code": 402, "message": "not for you"}})).into_response();
    for reply in [400, 401, 403, 404].map(|status| error(status, "not for you", 0)).into_iter().chain([with_status_200])
    {
        let gateway = Gateway::start([reply]).await;
        let outcome = pod::run(&gateway).await;
        assert!(outcome.reason == "ModelError" && outcome.message.ends_with(": not for you"), "{outcome:?}");
        assert_eq!(gateway.run().model_requests.len(), 1);
    }
}

#[tokio::test]
async fn a_server_that_does_not_stream_is_understood() {
    let whole = json!({"choices": [{"message": {"tool_calls": [submit_call("42")]}, "finish_reason": "tool_calls"}]});
    let gateway = Gateway::start([Json(whole).into_response()]).await;
    assert_eq!(pod::run(&gateway).await.answer.unwrap(), "42");
}

#[tokio::test]
async fn a_refused_parameter_stays_out_for_the_rest_of_the_attempt() {
    let gateway = Gateway::start([error(400, "temperature is not supported", 0), bash("true"), submit("42")]).await;
    gateway.agent(|agent| agent.model.temperature = Some(0.5));
    assert_eq!(pod::run(&gateway).await.reason, "Submitted");
    let sent: Vec<_> = gateway.run().model_requests.iter().map(|body| body["temperature"].as_f64()).collect();
    assert_eq!(sent, [Some(0.5), None, None]);
}

#[tokio::test]
async fn anthropics_pause_turn_is_sent_back_and_the_parts_make_one_step() {
    let message = |content, reason| {
        let usage = json!({"input_tokens": 10, "output_tokens": 3});
        Json(json!({"type": "message", "content": content, "stop_reason": reason, "usage": usage})).into_response()
    };
    let search = json!([{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "6*7"}}]);
    let call = json!([{"type": "tool_use", "id": "a", "name": "submit", "input": {"answer": "42"}}]);
    let gateway = Gateway::start([message(&search, "pause_turn"), message(&call, "tool_use")]).await;
    gateway.agent(|agent| agent.model.protocol = Protocol::Anthropic);

    assert_eq!(pod::run(&gateway).await.answer.unwrap(), "42");
    let run = gateway.run();
    assert_eq!(run.model_requests[1]["messages"][1], json!({"role": "assistant", "content": search}));
    let steps = run.events().filter_map(|event| if let Event::Reply(reply) = event { Some(reply) } else { None });
    assert_eq!(steps.map(|reply| reply.usage.input_tokens).collect::<Vec<_>>(), [20]);
}
