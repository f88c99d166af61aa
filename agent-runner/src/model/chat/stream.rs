//! A reply, put together from chunks. Nearly every field is absent or null on some server.

use agentrun_protocol::message::{Reply, ToolCall, Usage};
use serde::Deserialize;
use serde_json::Value;

use crate::model::{Decoder, Error, MAX_REPLY_BYTES};

const MAX_CALLS: usize = 256;

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Counts>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    /// In place of `delta`, from a server that doesn't stream.
    message: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<CallDelta>>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: Option<i64>,
    id: Option<String>,
    function: Option<FunctionDelta>,
}

#[derive(Default, Deserialize)]
struct FunctionDelta {
    name: Option<String>,
    /// A piece of JSON text, or a whole object from llama.cpp.
    arguments: Option<Value>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
}

#[derive(Default)]
pub struct Stream {
    reply: Reply,
    /// The `index` under which each of the reply's calls came.
    indices: Vec<Option<i64>>,
    finish_reason: Option<String>,
}

impl Decoder for Stream {
    fn push(&mut self, data: &str) -> Result<bool, Error> {
        let data = data.trim();
        // Some servers send keep-alives as data.
        if !data.starts_with('{') {
            return Ok(data == "[DONE]");
        }
        let chunk: Chunk = serde_json::from_str(data)
            .map_err(|error| Error::transient(format!("the provider's reply was cut or malformed: {error}")))?;
        if let Some(error) = chunk.error {
            return Err(Error::from_stream(&error));
        }
        if let Some(counts) = chunk.usage {
            let input_tokens = counts.prompt_tokens.unwrap_or(0);
            // Gemini counts thinking only in the total.
            let rest = counts.total_tokens.unwrap_or(0).saturating_sub(input_tokens);
            self.reply.usage = Usage {
                input_tokens,
                output_tokens: counts.completion_tokens.unwrap_or(0).max(rest),
                ..Usage::default()
            };
        }
        if let Some(choice) = chunk.choices.into_iter().flatten().next() {
            if let Some(delta) = choice.delta.or(choice.message) {
                self.add(delta)?;
            }
            self.finish_reason = present(choice.finish_reason).or(self.finish_reason.take());
        }
        Ok(false)
    }

    fn finish(self) -> Result<Reply, Error> {
        match self.finish_reason.as_deref() {
            None => Err(Error::transient("the provider's reply ended before it was complete")),
            Some("content_filter") => Err(Error::Permanent("the provider's content filter stopped the reply".into())),
            Some(reason @ ("error" | "abort" | "aborted" | "insufficient_system_resource")) => {
                Err(Error::transient(format!("the provider gave up on the reply: {reason}")))
            }
            Some(reason) => Ok(Reply { truncated: reason == "length", ..self.reply }),
        }
    }
}

impl Stream {
    fn add(&mut self, delta: Delta) -> Result<(), Error> {
        self.reply.text.extend(delta.content.into_iter().chain(delta.refusal));
        // A server that sends both keys sends the same text in each.
        self.reply.reasoning.extend(present(delta.reasoning_content).or(delta.reasoning));
        for call in delta.tool_calls.into_iter().flatten() {
            self.add_to_call(call);
            if self.reply.calls.len() > MAX_CALLS {
                return Err(Error::Permanent(format!("the model's reply has over {MAX_CALLS} tool calls")));
            }
        }
        let Reply { text, reasoning, calls, .. } = &self.reply;
        let in_calls: usize = calls.iter().map(|call| call.id.len() + call.name.len() + call.arguments.len()).sum();
        if text.len() + reasoning.len() + in_calls > MAX_REPLY_BYTES {
            return Err(Error::Permanent(format!("the model's reply is over {MAX_REPLY_BYTES} bytes")));
        }
        Ok(())
    }

    fn add_to_call(&mut self, delta: CallDelta) {
        let FunctionDelta { name, arguments } = delta.function.unwrap_or_default();
        let (id, name) = (present(delta.id), present(name));
        let arguments = match arguments {
            Some(Value::String(piece)) => piece,
            whole => whole.map(|object| object.to_string()).unwrap_or_default(),
        };
        // Gemini sends no index and Ollama the same one for every call, so an id that differs starts another call.
        let latest = self.reply.calls.iter().zip(&self.indices).rposition(|(call, index)| {
            (delta.index.is_none() || delta.index == *index) && id.as_ref().is_none_or(|id| *id == call.id)
        });
        // With no id to tell them apart either, a call that is named and opened again after its end is another.
        let reopens = name.is_some() && arguments.starts_with('{');
        let position = match latest {
            Some(position) if !(reopens && is_json(&self.reply.calls[position].arguments)) => position,
            _ => {
                self.reply.calls.push(ToolCall { id: id.unwrap_or_default(), ..ToolCall::default() });
                self.indices.push(delta.index);
                self.indices.len() - 1
            }
        };
        let call = &mut self.reply.calls[position];
        if let Some(name) = name {
            call.name = name;
        }
        call.arguments.push_str(&arguments);
    }
}

fn present(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

#[cfg(test)]
mod tests;
