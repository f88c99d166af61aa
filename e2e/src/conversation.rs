//! A request and its reply in no provider's format, and the rules that all providers share.

use std::collections::{HashSet, VecDeque};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub key: Option<String>,
    pub tools: Vec<String>,
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    System(String),
    User(String),
    Assistant(Reply),
    ToolResult { call_id: String, output: String },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl Conversation {
    /// How many replies it holds, which is the number of the turn that it asks for.
    pub fn turn(&self) -> usize {
        self.replies().count()
    }

    pub fn replies(&self) -> impl Iterator<Item = &Reply> {
        self.messages.iter().filter_map(|message| match message {
            Message::Assistant(reply) => Some(reply),
            _ => None,
        })
    }

    pub fn tool_outputs(&self) -> impl Iterator<Item = &str> {
        self.messages.iter().filter_map(|message| match message {
            Message::ToolResult { output, .. } => Some(output.as_str()),
            _ => None,
        })
    }

    /// The tool results and user text since the last reply.
    pub fn news(&self) -> Vec<&str> {
        let texts = self.messages.iter().rev().map_while(|message| match message {
            Message::User(text) | Message::ToolResult { output: text, .. } => Some(text.as_str()),
            Message::System(_) | Message::Assistant(_) => None,
        });
        texts.collect()
    }

    /// Every call must be answered once, in order, before anything else is said.
    pub fn check_order(&self) -> Result<()> {
        let mut ids = HashSet::new();
        let mut waiting = VecDeque::new();
        for (index, message) in self.messages.iter().enumerate() {
            match (message, waiting.pop_front()) {
                (Message::ToolResult { call_id, .. }, Some(due)) => {
                    ensure!(call_id == due, "message {index} answers {call_id}, but {due} is next");
                }
                (Message::ToolResult { call_id, .. }, None) => {
                    bail!("message {index} answers {call_id}, but no call is waiting")
                }
                (_, Some(due)) => bail!("message {index} comes before the result of {due}"),
                (Message::Assistant(reply), None) => {
                    for call in &reply.calls {
                        ensure!(ids.insert(&call.id), "message {index} reuses the id {}", call.id);
                        waiting.push_back(&call.id);
                    }
                }
                (Message::System(_) | Message::User(_), None) => {}
            }
        }
        ensure!(waiting.is_empty(), "these calls have no result: {waiting:?}");
        ensure!(!self.news().is_empty(), "the last message must be the user's or a tool's");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calls(ids: &[&str]) -> Message {
        let calls = ids.iter().map(|id| Call { id: id.to_string(), name: "tool".into(), arguments: Value::Null });
        Message::Assistant(Reply { text: String::new(), calls: calls.collect() })
    }

    fn result(id: &str) -> Message {
        Message::ToolResult { call_id: id.into(), output: String::new() }
    }

    #[test]
    fn every_call_is_answered_once_and_in_order() {
        let check = |messages| Conversation { messages, ..Conversation::default() }.check_order();
        let user = || Message::User("go on".into());
        check(vec![user(), calls(&["a", "b"]), result("a"), result("b"), user()]).unwrap();
        for (messages, complaint) in [
            (vec![calls(&["a", "b"]), result("b"), result("a")], "but a is next"),
            (vec![calls(&["a"]), result("a"), result("a")], "no call is waiting"),
            (vec![calls(&["a"]), user(), result("a")], "before the result of a"),
            (vec![calls(&["a", "b"]), result("a")], "have no result"),
            (vec![calls(&["a"]), result("a"), calls(&["a"]), result("a")], "reuses the id a"),
            (vec![user(), calls(&[])], "the last message"),
        ] {
            let error = check(messages).unwrap_err().to_string();
            assert!(error.contains(complaint), "expected {complaint:?} in {error:?}");
        }
    }
}
