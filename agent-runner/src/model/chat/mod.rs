//! OpenAI's chat completions, and the many servers that imitate them.

mod stream;

use agentrun_protocol::message::{ToolCall, ToolSpec};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

pub use self::stream::Stream;
use super::Request;
use crate::conversation::Turn;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    messages: Vec<Message<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Value>,
    stream: bool,
    stream_options: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u64>,
}

/// Borrows its text, since a long history is most of the runner's memory.
#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Message<'a> {
    System {
        content: &'a str,
    },
    User {
        content: &'a str,
    },
    Assistant {
        /// Never null, which Ollama refuses.
        content: &'a str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Call<'a>>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Call<'a> {
    id: &'a str,
    function: Function<'a>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: &'a str,
}

pub fn encode(Request { model, task, turns }: &Request) -> serde_json::Result<Vec<u8>> {
    let opening = [Message::System { content: &task.system }, Message::User { content: &task.user }];
    let openai = is_openai_model(&model.name);
    serde_json::to_vec(&Body {
        model: &model.name,
        messages: opening.into_iter().chain(turns.iter().map(message)).collect(),
        tools: task.tools.iter().map(tool).collect(),
        stream: true,
        stream_options: json!({"include_usage": true}),
        temperature: model.temperature,
        max_tokens: model.max_output_tokens.filter(|_| !openai),
        max_completion_tokens: model.max_output_tokens.filter(|_| openai),
    })
}

/// OpenAI's newer models refuse `max_tokens`, while Ollama and DeepSeek ignore its replacement.
fn is_openai_model(name: &str) -> bool {
    let version = name.strip_prefix("gpt-").or_else(|| name.strip_prefix('o'));
    version.is_some_and(|version| version.starts_with(|c: char| c.is_ascii_digit()))
}

fn tool(spec: &ToolSpec) -> Value {
    json!({"type": "function", "function": spec})
}

fn message(turn: &Turn) -> Message<'_> {
    match turn {
        Turn::Reply(reply) => {
            Message::Assistant { content: &reply.text, tool_calls: reply.calls.iter().map(call).collect() }
        }
        Turn::Result(result) => Message::Tool { tool_call_id: &result.call_id, content: &result.output },
        Turn::Note(text) => Message::User { content: text },
    }
}

/// Servers parse the history's calls, so one that was malformed would fail every later request.
fn call(ToolCall { id, name, arguments }: &ToolCall) -> Call<'_> {
    let is_object = arguments.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(arguments).is_ok();
    let name = if name.is_empty() { "unnamed" } else { name };
    Call { id, function: Function { name, arguments: if is_object { arguments } else { "{}" } } }
}

#[cfg(test)]
mod tests {
    use agentrun_protocol::assignment::Model;
    use agentrun_protocol::message::{Reply, Task, ToolResult};

    use super::*;

    fn body(name: &str, turns: &[Turn]) -> Value {
        let model = Model { name: name.into(), max_output_tokens: Some(9), ..Model::default() };
        let tools = vec![ToolSpec { name: "t".into(), description: "d".into(), parameters: json!({}) }];
        let task = Task { system: "s".into(), user: "u".into(), tools };
        serde_json::from_slice(&encode(&Request { model: &model, task: &task, turns }).unwrap()).unwrap()
    }

    #[test]
    fn the_history_is_replayed_with_bad_arguments_emptied() {
        let call = |id: &str, json: &str| ToolCall { id: id.into(), name: "t".into(), arguments: json.into() };
        let turns = [
            Turn::Reply(Reply { text: "hm".into(), ..Reply::default() }),
            Turn::Note("n".into()),
            Turn::Reply(Reply { calls: vec![call("a", r#"{"x": 1}"#), call("b", r#"{"x"#)], ..Reply::default() }),
            Turn::Result(ToolResult { call_id: "a".into(), output: "o".into(), ..ToolResult::default() }),
        ];
        let expected = json!({
            "model": "qwen", "stream": true, "stream_options": {"include_usage": true}, "max_tokens": 9,
            "tools": [{"type": "function", "function": {"name": "t", "description": "d", "parameters": {}}}],
            "messages": [
                {"role": "system", "content": "s"},
                {"role": "user", "content": "u"},
                {"role": "assistant", "content": "hm"},
                {"role": "user", "content": "n"},
                {"role": "assistant", "content": "", "tool_calls": [
                    {"type": "function", "id": "a", "function": {"name": "t", "arguments": r#"{"x": 1}"#}},
                    {"type": "function", "id": "b", "function": {"name": "t", "arguments": "{}"}},
                ]},
                {"role": "tool", "tool_call_id": "a", "content": "o"},
            ],
        });
        assert_eq!(body("qwen", &turns), expected);
    }

    #[test]
    fn the_output_limit_goes_by_the_name_that_the_server_knows() {
        for (name, openai) in [("gpt-5", true), ("o3-mini", true), ("gpt-oss:20b", false), ("olmo", false)] {
            let body = body(name, &[]);
            assert_eq!((body["max_completion_tokens"] == 9, body["max_tokens"] == 9), (openai, !openai), "{name}");
        }
    }
}
