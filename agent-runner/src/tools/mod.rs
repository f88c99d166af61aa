//! What the model can call. A tool is the type of its arguments.

mod bash;
mod submit;

use agentrun_protocol::assignment::Assignment;
use agentrun_protocol::message::{ToolCall, ToolSpec};
use agentrun_protocol::text;
use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::bash::Bash;
use self::submit::Submit;
use crate::sandbox::Sandbox;

/// How much of its own mistake is quoted back to the model.
const MAX_QUOTE_BYTES: usize = 300;

pub struct Context<'a> {
    pub assignment: &'a Assignment,
    pub sandbox: &'a Sandbox,
}

/// What the model is shown.
#[derive(Debug, PartialEq, Eq)]
pub struct Output {
    pub text: String,
    pub is_error: bool,
}

impl Output {
    pub fn ok(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_error: false }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_error: true }
    }
}

trait Tool: DeserializeOwned {
    const NAME: &str;
    const DESCRIPTION: &str;
    /// Valid arguments, shown to a model that sent invalid ones.
    const EXAMPLE: &str;

    /// The JSON Schema of the arguments.
    fn parameters() -> Value;

    /// What the model can put right is an [`Output`]. An error is the platform's fault.
    async fn run(self, context: &Context<'_>) -> Result<Output>;
}

pub fn specs() -> Vec<ToolSpec> {
    vec![spec::<Bash>(), spec::<Submit>()]
}

pub async fn run(call: &ToolCall, context: &Context<'_>) -> Result<Output> {
    match call.name.as_str() {
        Bash::NAME => parse_and_run::<Bash>(call, context).await,
        Submit::NAME => parse_and_run::<Submit>(call, context).await,
        unknown => {
            let names: Vec<_> = specs().into_iter().map(|spec| spec.name).collect();
            let unknown = text::one_line(unknown, MAX_QUOTE_BYTES);
            Ok(Output::error(format!("There is no tool named \"{unknown}\". The tools are: {}.", names.join(", "))))
        }
    }
}

/// Whether running the call a second time could differ from running it once.
pub fn has_effects(call: &ToolCall) -> bool {
    call.name != Submit::NAME
}

pub fn submitted_answer(call: &ToolCall) -> Option<String> {
    (call.name == Submit::NAME).then(|| parse::<Submit>(&call.arguments).ok()).flatten().map(|submit| submit.answer)
}

fn spec<T: Tool>() -> ToolSpec {
    ToolSpec { name: T::NAME.into(), description: T::DESCRIPTION.into(), parameters: T::parameters() }
}

async fn parse_and_run<T: Tool>(call: &ToolCall, context: &Context<'_>) -> Result<Output> {
    match parse::<T>(&call.arguments) {
        Ok(tool) => tool.run(context).await,
        Err(mistake) => Ok(Output::error(mistake)),
    }
}

fn parse<T: Tool>(arguments: &str) -> Result<T, String> {
    let parsed = match arguments.trim() {
        "" => serde_json::from_str("{}"),
        object if object.starts_with('{') => serde_json::from_str(object),
        _ => Err(serde::de::Error::custom("not a JSON object")),
    };
    parsed.map_err(|error| {
        let error = text::one_line(&error.to_string(), MAX_QUOTE_BYTES);
        format!("Invalid arguments: {error}. Call {} again with arguments like {}", T::NAME, T::EXAMPLE)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_are_valid() {
        assert_eq!(parse::<Bash>(Bash::EXAMPLE).err(), None);
        assert_eq!(parse::<Submit>(Submit::EXAMPLE).err(), None);
    }

    #[test]
    fn a_mistake_is_named_beside_an_example() {
        for (arguments, expected) in [
            ("", "missing field `command`"),
            (r#"{"cmd":"ls"}"#, "missing field `command`"),
            (r#"{"command":["ls"]}"#, "expected a string"),
            (r#"{"command":"l"#, "EOF"),
            (r#"["ls"]"#, "not a JSON object"),
        ] {
            let mistake = parse::<Bash>(arguments).err().unwrap();
            assert!(mistake.contains(expected) && mistake.ends_with(Bash::EXAMPLE), "{arguments}: {mistake}");
        }
    }

    #[test]
    fn an_answer_that_is_not_a_string_is_kept_as_written() {
        let answer = |json: &str| parse::<Submit>(&format!(r#"{{"answer": {json} }}"#)).ok().map(|s| s.answer);
        assert_eq!(answer(r#""a\nb""#).unwrap(), "a\nb");
        for json in ["123456789012345678901234567890", "1.50", "true", r#"{"a": [1]}"#] {
            assert_eq!(answer(json).unwrap(), json);
        }
        assert_eq!(answer("null"), None);
    }
}
