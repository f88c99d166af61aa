//! All output. Text is made printable even for a pipe, which may well end at a terminal.

use std::fmt::Write as _;
use std::io::{self, Write};

use agentrun_protocol::text::printable;
use anyhow::{Context, Result};
use serde_json::Value;

/// Whoever read our standard output has stopped, as `head` does.
#[derive(Debug)]
pub struct Closed;

impl std::fmt::Display for Closed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("standard output was closed")
    }
}

impl std::error::Error for Closed {}

/// Standard output, as it is. Only for our own text and the user's.
pub fn verbatim(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("can't write to standard output"),
    }
}

pub fn out(text: &str) -> Result<()> {
    verbatim(printable(text).as_bytes())
}

pub fn line(text: impl AsRef<str>) -> Result<()> {
    out(&format!("{}\n", text.as_ref()))
}

/// Standard error. Losing it is no reason to abandon a run.
pub fn progress(text: &str) {
    let _ = io::stderr().write_all(printable(text).as_bytes());
}

pub fn note(text: impl AsRef<str>) {
    progress(&format!("{}\n", text.as_ref()));
}

/// JSON that is safe to print and still holds the same value: what [`printable`] would change is escaped.
pub fn json(value: &Value) -> String {
    escaped(&format!("{value:#}\n"))
}

/// The same on one line.
pub fn json_line(value: &Value) -> String {
    escaped(&format!("{value}\n"))
}

fn escaped(json: &str) -> String {
    let mut safe = String::new();
    for c in json.chars() {
        let mut buffer = [0; 4];
        let text = &*c.encode_utf8(&mut buffer);
        if c < '\x7f' || printable(text) == text {
            safe.push(c);
        } else {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(safe, "\\u{unit:04x}");
            }
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_printable_and_keeps_its_value() {
        let value = serde_json::json!({"k\u{9b}": "\x1b[2J\x7f\u{202e}é😀\r\n"});
        let text = json(&value);
        assert_eq!(printable(&text), text);
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
        assert!(text.contains("é😀"));
    }
}
