//! `submit`: the final answer. The conversation ends the run once the rest of the reply's calls have their results.

use anyhow::Result;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Context, Output, Tool};

#[derive(Deserialize)]
pub struct Submit {
    #[serde(deserialize_with = "as_written")]
    pub answer: String,
}

impl Tool for Submit {
    const NAME: &str = "submit";
    const DESCRIPTION: &str = "Give your final answer. This ends the task, so call it only when you are done.";
    const EXAMPLE: &str = r#"{"answer": "your final answer"}"#;

    fn parameters() -> Value {
        json!({
            "type": "object",
            "properties": {"answer": {"type": "string", "description": "The answer, in the form asked for."}},
            "required": ["answer"],
        })
    }

    async fn run(self, _: &Context<'_>) -> Result<Output> {
        Ok(Output::ok("Submitted."))
    }
}

/// Models often send a bare number. Taking its text keeps digits that a float would lose.
fn as_written<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match Box::<RawValue>::deserialize(deserializer)?.get() {
        "null" => Err(Error::custom("`answer` is null")),
        string if string.starts_with('"') => serde_json::from_str(string).map_err(Error::custom),
        other => Ok(other.into()),
    }
}
