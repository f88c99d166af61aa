//! Replies that must go back block by block, in their order.
//!
//! `Reply::replay` lists the blocks. It gives only the length of words that the reply already holds, so the
//! journal has them once.

use agentrun_protocol::message::{Reply, ToolCall};
use serde_json::{Value, json};

use super::json::{count, items, string};

pub enum Block<'a> {
    Text {
        text: &'a str,
        phase: &'a Value,
    },
    Call(&'a ToolCall),
    Thinking {
        text: &'a str,
        signature: &'a str,
    },
    /// Sent back as it came.
    Opaque(&'a Value),
}

impl Block<'_> {
    fn is_reasoning(&self) -> bool {
        match self {
            Self::Thinking { .. } => true,
            Self::Opaque(block) => matches!(string(&block["type"]), "redacted_thinking" | "reasoning"),
            Self::Text { .. } | Self::Call(_) => false,
        }
    }
}

pub fn push(reply: &mut Reply, block: Block) {
    let entry = match block {
        Block::Text { text, phase } => {
            reply.text.push_str(text);
            if phase.is_null() { json!({"text": text.len()}) } else { json!({"text": text.len(), "phase": phase}) }
        }
        Block::Call(call) => {
            reply.calls.push(call.clone());
            json!("call")
        }
        Block::Thinking { text, signature } => {
            reply.reasoning.push_str(text);
            json!({"thinking": text.len(), "signature": signature})
        }
        Block::Opaque(block) => json!({"opaque": block}),
    };
    append(reply, [entry]);
}

pub fn append(reply: &mut Reply, entries: impl IntoIterator<Item = Value>) {
    match &mut reply.replay {
        Value::Array(earlier) => earlier.extend(entries),
        none => *none = entries.into_iter().collect(),
    }
}

/// Takes the start off the reply's text. It still goes back to the model, as reasoning does.
pub fn set_aside(reply: &mut Reply, lead_bytes: usize) {
    let lead: String = reply.text.drain(..lead_bytes).collect();
    let Value::Array(entries) = &mut reply.replay else {
        reply.replay["lead"] = lead.into();
        return;
    };
    let mut left = lead_bytes as u64;
    for bytes in entries.iter_mut().filter_map(|entry| entry.get_mut("text")) {
        let taken = left.min(count(bytes));
        (*bytes, left) = ((count(bytes) - taken).into(), left - taken);
    }
    let first_text = entries.iter().position(|entry| entry.get("text").is_some());
    entries.insert(first_text.unwrap_or(0), json!({"lead": lead}));
}

/// Never empty. Providers refuse blank text, and reasoning that leads to nothing, so those are left out.
pub fn blocks(reply: &Reply, with_reasoning: bool) -> Vec<Block<'_>> {
    let (mut text, mut reasoning, mut calls) = (&*reply.text, &*reply.reasoning, reply.calls.iter());
    let mut blocks = Vec::new();
    for entry in items(&reply.replay) {
        blocks.extend(if let Some(bytes) = entry.get("text") {
            take(&mut text, bytes).map(|text| Block::Text { text, phase: &entry["phase"] })
        } else if let Some(bytes) = entry.get("thinking") {
            take(&mut reasoning, bytes).map(|text| Block::Thinking { text, signature: string(&entry["signature"]) })
        } else if let Some(lead) = entry.get("lead") {
            Some(Block::Text { text: string(lead), phase: &Value::Null })
        } else {
            entry.get("opaque").map(Block::Opaque).or_else(|| calls.next().map(Block::Call))
        });
    }
    // All of a reply that has no layout.
    blocks.push(Block::Text { text, phase: &Value::Null });
    blocks.extend(calls.map(Block::Call));

    blocks.retain(|block| match block {
        Block::Text { text, .. } => !text.trim().is_empty(),
        other => with_reasoning || !other.is_reasoning(),
    });
    while blocks.pop_if(|last| last.is_reasoning()).is_some() {}
    if blocks.is_empty() {
        blocks.push(Block::Text { text: "(no reply)", phase: &Value::Null });
    }
    blocks
}

fn take<'a>(text: &mut &'a str, bytes: &Value) -> Option<&'a str> {
    let (taken, rest) = text.split_at_checked(bytes.as_u64()?.try_into().ok()?)?;
    *text = rest;
    Some(taken)
}
