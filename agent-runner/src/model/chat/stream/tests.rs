use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn decode(chunks: impl IntoIterator<Item = Value>) -> Result<Reply, Error> {
    let mut stream = Stream::default();
    for chunk in chunks {
        stream.push(chunk)?;
    }
    Ok(stream.finish()?.reply)
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta, "finish_reason": null}]})
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"finish_reason": reason}]})
}

fn piece(index: Option<usize>, id: Option<&str>, name: Option<&str>, arguments: impl Into<Value>) -> Value {
    delta(
        json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments.into()}}]}),
    )
}

/// Each call as `id name arguments`.
fn calls(pieces: impl IntoIterator<Item = Value>) -> Vec<String> {
    let reply = decode(pieces.into_iter().chain([finish("stop")])).unwrap();
    reply.calls.iter().map(|call| format!("{} {} {}", call.id, call.name, call.arguments)).collect()
}

#[test]
fn text_reasoning_and_usage_are_gathered() {
    let reply = decode([
        json!({"choices": []}),
        delta(json!({"content": null, "reasoning": "hm", "reasoning_content": "hm", "tool_calls": null})),
        delta(json!({"content": "4", "reasoning": "m"})),
        delta(json!({"content": "2"})),
        finish("length"),
        json!({"choices": [{"delta": {}}], "usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 9}}),
    ]);
    let usage = Usage { input_tokens: 5, output_tokens: 4, reasoning_tokens: 2, ..Usage::default() };
    let replay = json!({"keys": ["reasoning_content", "reasoning"]});
    let expected =
        Reply { text: "42".into(), reasoning: "hmm".into(), truncated: true, usage, replay, ..Reply::default() };
    assert_eq!(reply.unwrap(), expected);
}

#[test]
fn calls_are_told_apart_by_id_when_the_index_is_missing_or_constant() {
    for index in [None, Some(0)] {
        let pieces = [
            piece(index, Some("a"), Some("f"), "{"),
            piece(index, Some(""), Some(""), "}"),
            piece(index, Some("b"), Some("g"), "{"),
            piece(index, Some("b"), Some("g"), "}"),
        ];
        assert_eq!(calls(pieces), ["a f {}", "b g {}"]);
    }
}

#[test]
fn whole_calls_with_the_same_or_no_id_are_all_kept() {
    assert_eq!(calls([0, 1].map(|index| piece(Some(index), Some("a"), Some("f"), ""))), ["a f ", "a f "]);
    assert_eq!(calls(["f", "g"].map(|name| piece(None, Some(""), Some(name), "{}"))), [" f {}", " g {}"]);
}

#[test]
fn arguments_may_be_an_object() {
    assert_eq!(calls([piece(Some(0), Some("a"), Some("f"), json!({"x": 1}))]), [r#"a f {"x":1}"#]);
}

#[test]
fn a_reply_that_did_not_finish_is_an_error() {
    let call = || piece(Some(0), Some("a"), Some("f"), "{}");
    for end in [json!({}), finish(""), finish("abort")] {
        assert!(matches!(decode([call(), end.clone()]), Err(Error::Transient { .. })), "{end}");
    }
    assert!(matches!(decode([call(), finish("content_filter")]), Err(Error::Refused(_))));
}

#[test]
fn an_endless_reply_is_refused() {
    let text = std::iter::repeat(delta(json!({"content": "x".repeat(1 << 16)})));
    assert!(matches!(decode(text), Err(Error::Permanent(_))));
    assert!(matches!(decode((0..).map(|index| piece(Some(index), None, None, ""))), Err(Error::Permanent(_))));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn interleaved_pieces_find_their_calls(pieces in vec((0usize..3, ".{0,4}"), 0..20)) {
        let ids = ["a", "b", "c"];
        let mut expected = ids.map(|id| format!("{id} f "));
        pieces.iter().for_each(|(index, text)| expected[*index].push_str(text));
        let openings = (0..3).map(|index| piece(Some(index), Some(ids[index]), Some("f"), ""));
        let rest = pieces.into_iter().map(|(index, text)| piece(Some(index), None, None, text));
        prop_assert_eq!(calls(openings.chain(rest)), expected);
    }
}
