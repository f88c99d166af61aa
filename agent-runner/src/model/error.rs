//! Why a model call failed, sorted by what to do about it.

use std::time::Duration;

use agentrun_protocol::wire::Code;
use agentrun_protocol::{client, text};
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use serde_json::Value;

const MAX_WORDS_BYTES: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Another try may work.
    #[error("{message}")]
    Transient { message: String, retry_after: Option<Duration> },
    /// Another try would fail the same way.
    #[error("{0}")]
    Permanent(String),
    /// The conversation no longer fits the model's window.
    #[error("{0}")]
    ContextFull(String),
    /// The provider is not at fault, so this ends the attempt and not the run.
    #[error(transparent)]
    Platform(client::Error),
}

impl Error {
    pub fn transient(message: impl Into<String>) -> Self {
        Self::Transient { message: message.into(), retry_after: None }
    }

    pub fn from_response(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini wraps the usual object in an array, and SGLang leaves out its outer layer.
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("error").unwrap_or(json);
        let message = match words(error).unwrap_or_else(|| text::one_line(body, MAX_WORDS_BYTES)).as_str() {
            "" => format!("the provider answered {status}"),
            words => format!("the provider answered {status}: {words}"),
        };
        Self::classify(status, error, message, retry_after(headers, Timestamp::now()))
    }

    /// An error that came after status 200. Its `code` is often the status that it would have had.
    pub fn from_stream(error: &Value) -> Self {
        let code = error["code"].as_u64().and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
        let by_type =
            if error["type"] == "invalid_request_error" { StatusCode::BAD_REQUEST } else { StatusCode::BAD_GATEWAY };
        let words = words(error).unwrap_or_else(|| text::one_line(&error.to_string(), MAX_WORDS_BYTES));
        Self::classify(code.unwrap_or(by_type), error, format!("the provider reported an error: {words}"), None)
    }

    fn classify(status: StatusCode, error: &Value, message: String, retry_after: Option<Duration>) -> Self {
        // OpenAI reports spent credit with the status of a rate limit.
        let out_of_credit = error["type"] == "insufficient_quota" || error["code"] == "insufficient_quota";
        if error["code"] == "context_length_exceeded" || message.contains("maximum context length is") {
            Self::ContextFull(message)
        } else if matches!(status.as_u16(), 408 | 409 | 429 | 500..) && !out_of_credit {
            Self::Transient { message, retry_after }
        } else {
            Self::Permanent(message)
        }
    }
}

impl From<client::Error> for Error {
    fn from(error: client::Error) -> Self {
        let client::Error::Refused(refusal) = &error else { return Self::Platform(error) };
        match refusal.code {
            Code::Unreachable => Self::transient(&refusal.message),
            Code::Forbidden | Code::Invalid | Code::NotFound | Code::TooLarge => Self::Permanent(error.to_string()),
            Code::Fenced | Code::Unauthenticated | Code::Unassigned | Code::Unavailable => Self::Platform(error),
        }
    }
}

fn words(error: &Value) -> Option<String> {
    error["message"].as_str().or(error.as_str()).map(|words| text::one_line(words, MAX_WORDS_BYTES))
}

fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let number =
        |name, per_second: f64| Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? / per_second).ok();
    number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header("retry-after")?).ok()?;
        date.duration_since(now).try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn response(status: u16, body: &str) -> Error {
        Error::from_response(StatusCode::from_u16(status).unwrap(), &HeaderMap::new(), body)
    }

    #[test]
    fn only_what_may_pass_is_retried() {
        for status in [408, 409, 429, 500, 503, 529] {
            assert!(matches!(response(status, ""), Error::Transient { .. }), "{status}");
        }
        for status in [301, 400, 401, 402, 403, 404, 422] {
            assert!(matches!(response(status, ""), Error::Permanent(_)), "{status}");
        }
        assert!(matches!(response(429, r#"{"error":{"type":"insufficient_quota"}}"#), Error::Permanent(_)));
        assert!(matches!(Error::from_stream(&json!({"code": 400})), Error::Permanent(_)));
        assert!(matches!(Error::from_stream(&json!({"message": "overloaded"})), Error::Transient { .. }));
    }

    #[test]
    fn the_providers_words_are_found_in_every_shape() {
        for body in [
            r#"{"error":{"message":"no such\nmodel"}}"#,
            r#"[{"error":{"code":404,"message":"no such model"}}]"#,
            r#"{"object":"error","message":"no such model"}"#,
            r#"{"error":"no such model"}"#,
            "no such model\n",
        ] {
            assert_eq!(response(404, body).to_string(), "the provider answered 404 Not Found: no such model");
        }
    }

    #[test]
    fn retry_after_is_read_in_every_form() {
        for (name, value, expected_ms) in [
            ("retry-after-ms", "250", Some(250)),
            ("retry-after", "1.5", Some(1500)),
            ("retry-after", "Thu, 01 Jan 1970 00:00:07 GMT", Some(7000)),
            ("retry-after", "-1", None),
            ("retry-after", "NaN", None),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            assert_eq!(retry_after(&headers, Timestamp::UNIX_EPOCH), expected_ms.map(Duration::from_millis), "{value}");
        }
    }
}
