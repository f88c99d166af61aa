//! Signed reasoning, which proxies stream a token at a time. Joined, it is what a reply that was not streamed holds.

use serde_json::Value;

use crate::model::json::string;

#[derive(Default)]
pub struct Signed {
    /// OpenRouter's `reasoning_details`.
    pub details: Vec<Value>,
    /// LiteLLM's `thinking_blocks`.
    pub blocks: Vec<Value>,
    pub bytes: usize,
}

impl Signed {
    pub fn add_detail(&mut self, detail: Value) {
        let key = if detail["type"] == "reasoning.summary" { "summary" } else { "text" };
        self.bytes += join(&mut self.details, detail, key);
    }

    pub fn add_block(&mut self, mut block: Value) {
        let (text, signature) = (string(&block["thinking"]), string(&block["signature"]));
        let last = self.blocks.last().unwrap_or(&Value::Null);
        let is_empty = text.is_empty() && signature.is_empty() && block["data"].is_null();
        if is_empty || (!signature.is_empty() && last["signature"] == signature) {
            return;
        }
        // Some versions repeat the whole text in the piece that signs it.
        let is_signing = !signature.is_empty() && string(&last["signature"]).is_empty();
        if let Some(rest) = text.strip_prefix(string(&last["thinking"])).filter(|_| is_signing) {
            block["thinking"] = rest.into();
        }
        self.bytes += join(&mut self.blocks, block, "thinking");
    }
}

/// Adds a piece to the last part if that is still open, or else as a new part, and says by how much they grew.
fn join(parts: &mut Vec<Value>, piece: Value, key: &str) -> usize {
    let open = parts.last_mut().filter(|last| {
        let same = last["type"] == piece["type"] && last["index"] == piece["index"];
        same && last[key].is_string() && string(&last["signature"]).is_empty()
    });
    let (Some(Value::Object(last)), Some(fields)) = (open, piece.as_object()) else {
        let bytes = piece.to_string().len();
        parts.push(piece);
        return bytes;
    };
    let mut bytes = 0;
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        match last.get_mut(name) {
            Some(Value::String(text)) if name == key => text.push_str(string(value)),
            Some(same) if same == value => continue,
            _ => drop(last.insert(name.clone(), value.clone())),
        }
        bytes += value.as_str().map_or_else(|| value.to_string().len(), str::len);
    }
    bytes
}
