//! Canned answers from a provider.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

pub fn bash(command: &str) -> Response {
    calls(&[bash_call(command)])
}

pub fn submit(answer: &str) -> Response {
    calls(&[submit_call(answer)])
}

pub fn bash_call(command: &str) -> Value {
    call("execute_bash", &json!({"command": command}).to_string())
}

pub fn submit_call(answer: &str) -> Value {
    call("submit", &json!({"answer": answer}).to_string())
}

pub fn call(name: &str, arguments: &str) -> Value {
    json!({"id": "same", "function": {"name": name, "arguments": arguments}})
}

pub fn calls(calls: &[Value]) -> Response {
    calls_ending(calls, Some("tool_calls"))
}

pub fn calls_ending(calls: &[Value], finish_reason: Option<&str>) -> Response {
    let deltas = calls.iter().enumerate().map(|(index, call)| {
        let mut call = call.clone();
        call["index"] = index.into();
        json!({"tool_calls": [call]})
    });
    stream(deltas, finish_reason)
}

pub fn prose(text: &str) -> Response {
    stream(text.chars().map(|c| json!({"content": c})), Some("stop"))
}

/// One word, and then this delta for ever.
pub fn endless(content: &'static str) -> Response {
    let event =
        |content| Ok::<_, Infallible>(format!("data: {}\n\n", json!({"choices": [{"delta": {"content": content}}]})));
    let rest = stream::repeat(()).then(move |()| async move {
        tokio::time::sleep(Duration::from_millis(1)).await;
        event(content)
    });
    Body::from_stream(stream::iter([event("So")]).chain(rest)).into_response()
}

pub fn error(status: u16, message: &str, retry_after_ms: u64) -> Response {
    let headers = [("retry-after-ms", retry_after_ms.to_string())];
    (StatusCode::from_u16(status).unwrap(), headers, axum::Json(json!({"error": {"message": message}}))).into_response()
}

/// Every whole reply costs 10 tokens in and 3 out.
fn stream(deltas: impl Iterator<Item = Value>, finish_reason: Option<&str>) -> Response {
    let mut events: Vec<_> = deltas.map(|delta| json!({"choices": [{"delta": delta}]}).to_string()).collect();
    if let Some(reason) = finish_reason {
        events.push(json!({"choices": [{"delta": {}, "finish_reason": reason}]}).to_string());
        events.push(json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 3}}).to_string());
        events.push("[DONE]".into());
    }
    let body: String = events.iter().map(|data| format!("data: {data}\n\n")).collect();
    ([("content-type", "text/event-stream")], body).into_response()
}
