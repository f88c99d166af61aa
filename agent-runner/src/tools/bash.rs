//! `execute_bash`: one command in the sandbox.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Context, Output, Tool, Toolbox};
use crate::link::{Captured, Command, Exit};

/// Even if every byte needs a JSON escape, the command fits in one frame.
const MAX_COMMAND_BYTES: usize = 640 << 10;

#[derive(Deserialize)]
pub struct Bash {
    pub command: String,
}

impl Tool for Bash {
    const NAME: &str = "execute_bash";
    const DESCRIPTION: &str = "Run a shell command and see what it prints. The current directory and exported \
        variables carry over to the next command. It can't read input. End a command with & to keep it running in \
        the background.";
    const EXAMPLE: &str = r#"{"command": "ls -l"}"#;

    fn parameters() -> Value {
        json!({
            "type": "object",
            "properties": {"command": {"type": "string", "description": "The command. It may have several lines."}},
            "required": ["command"],
        })
    }

    async fn run(self, _: &Toolbox, context: &Context<'_>) -> Result<Output> {
        if self.command.len() > MAX_COMMAND_BYTES {
            let limit = MAX_COMMAND_BYTES >> 10;
            return Ok(Output::error(format!("Not run: it is over the limit of {limit} KiB. Do it in parts.")));
        }
        let timeout_seconds = context.limits.command_timeout_seconds;
        let workspace = context.workspace.path.clone();
        let (output, exit, notices) =
            context.sandbox.run(Command { text: self.command, workspace, timeout_seconds }).await?;
        Ok(notices
            .iter()
            .fold(describe(&output, &exit, timeout_seconds), |output, notice| with_trouble(&output.text, notice)))
    }
}

/// The output as it was printed, then a line in brackets unless the command succeeded.
fn describe(output: &Captured, exit: &Exit, timeout_seconds: u64) -> Output {
    let text = readable(output);
    let trouble = match exit {
        Exit::Code(0) if text.trim().is_empty() => return Output::ok("[no output]"),
        Exit::Code(0) => return Output::ok(text),
        Exit::Code(code) => format!("exit code {code}"),
        Exit::Signal(signal) => format!("killed by signal {signal}"),
        Exit::TimedOut => format!(
            "timed out after {timeout_seconds} s and was killed; run long jobs in the background: command >log 2>&1 &"
        ),
        Exit::NotStarted(cause) => format!("not started: {cause}"),
    };
    with_trouble(&text, &trouble)
}

fn with_trouble(text: &str, trouble: &str) -> Output {
    let newline = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    Output::error(format!("{text}{newline}[{trouble}]"))
}

fn readable(Captured { head, omitted, tail }: &Captured) -> String {
    let gap = if *omitted == 0 { String::new() } else { format!("\n[{omitted} bytes omitted]\n") };
    // Some servers, and most databases behind them, refuse NUL.
    String::from_utf8_lossy(&[head, gap.as_bytes(), tail].concat()).replace('\0', "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_the_output_and_then_what_went_wrong() {
        let shown = |head: &[u8], omitted, tail: &[u8], exit| {
            describe(&Captured { head: head.into(), omitted, tail: tail.into() }, &exit, 5)
        };
        assert_eq!(shown(b"a\n", 0, b"", Exit::Code(0)), Output::ok("a\n"));
        assert_eq!(shown(b"\n", 0, b"", Exit::Code(0)), Output::ok("[no output]"));
        assert_eq!(shown(b"a", 0, b"", Exit::Code(2)), Output::error("a\n[exit code 2]"));
        assert_eq!(shown(b"", 0, b"", Exit::Signal(9)), Output::error("[killed by signal 9]"));
        assert_eq!(shown(b"a", 7, b"z", Exit::Code(0)), Output::ok("a\n[7 bytes omitted]\nz"));
        assert_eq!(shown(b"\xc3", 0, b"\xa9\0\xff", Exit::Code(0)), Output::ok("é\u{fffd}\u{fffd}"));
    }
}
