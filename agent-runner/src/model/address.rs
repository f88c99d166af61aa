//! What the URL of a call tells, as the gateway reports it.

use agentrun_protocol::text;
use agentrun_protocol::wire::MODEL_URL_HEADER;
use http::{HeaderMap, StatusCode};

use super::words::Words;

const MAX_URL_BYTES: usize = 200;
/// What each protocol adds to `baseUrl`.
const ENDINGS: [&str; 3] = ["/chat/completions", "/responses", "/messages"];

/// The URL that was called and the likely fix, if the answer is that of a wrong path.
pub fn misdirected(status: StatusCode, headers: &HeaderMap, said: &str) -> Option<String> {
    let url = text::one_line(headers.get(MODEL_URL_HEADER)?.to_str().ok()?, MAX_URL_BYTES);
    let no_route = status.is_client_error() && Words::new(said, []).say_no_route();
    if !(no_route || matches!(status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)) {
        return None;
    }
    // The path is quoted in many such answers, and may have these words itself.
    let lacks_model = said
        .split_whitespace()
        .filter(|word| !word.contains('/'))
        .any(|word| ["model", "deployment"].iter().any(|name| word.to_lowercase().contains(name)));
    let fix = if lacks_model && !no_route { "check model.name".into() } else { fix(&url) };
    Some(format!("at {url} ({fix})"))
}

pub fn is_ollamas(headers: &HeaderMap) -> bool {
    let url = headers.get(MODEL_URL_HEADER).and_then(|url| url.to_str().ok()).unwrap_or_default();
    url.contains(":11434/") || url.contains("ollama")
}

fn fix(url: &str) -> String {
    let base = ENDINGS.iter().find_map(|ending| url.strip_suffix(ending)).unwrap_or(url);
    let origin_bytes = base.match_indices('/').nth(2).map_or(base.len(), |(at, _)| at);
    let (origin, path) = base.split_at(origin_bytes);
    match path.find("/v1/") {
        Some(at) => format!("check baseUrl: try {origin}{}/v1", &path[..at]),
        None if path == "/v1" => "check that the server has this protocol, and whether baseUrl needs a path".into(),
        None => format!("check baseUrl: most servers want {origin}/v1"),
    }
}
