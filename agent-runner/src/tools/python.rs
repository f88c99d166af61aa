//! `python`: a program, run by the shell so that it has the shell's directory, variables and time-out.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::Fields;
use super::{Context, Output, Tool, Toolbox, bash};

/// It has no single quote, so it can go between two.
const LOADER: &str = include_str!("loader.py");

/// Whether it is the loader's copy of a program, which stays behind if the program is killed.
pub fn is_program_copy(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".agentrun-program-"))
}

#[derive(Deserialize)]
pub struct Python {
    pub code: String,
}

impl Tool for Python {
    const NAME: &str = "python";
    const DESCRIPTION: &str = "Run a Python 3 program and see what it prints. Each call is a new process: files \
        are kept, but variables and imports are not.";
    const EXAMPLE: &str = r#"{"code": "print(6 * 7)"}"#;

    fn parameters() -> Value {
        json!({
            "type": "object",
            "properties": {"code": {"type": "string", "description": "The whole program."}},
            "required": ["code"],
        })
    }

    async fn needs(&self, unused: &Fields, _: &Context<'_>) -> Result<bool> {
        Ok(unused.keys().any(|name| bash::names_a_directory(name)))
    }

    async fn run(self, _: &Toolbox, context: &Context<'_>) -> Result<Output> {
        // `printf` is built in, so no limit on a program's arguments applies. With -u, a time-out loses no output.
        let command = format!(
            "command -v python3 >/dev/null || {{ echo 'This computer has no python3 on its PATH.'; exit 127; }}\n\
             printf %s '{}' | python3 -u -c '{LOADER}'",
            self.code.replace('\'', r"'\''"),
        );
        bash::execute(command, context, false).await
    }
}
