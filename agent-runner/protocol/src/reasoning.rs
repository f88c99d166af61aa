//! Reasoning that a server left in a reply, because it has no parser for its model.

/// How models open and close their reasoning. Many chat templates write the opening tag into the prompt.
const TAGS: [(&str, &str); 7] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
];
/// Only this many of each closing tag are looked at, so that no reply takes long.
const MAX_TAGS: usize = 32;
const FENCE: &str = "```";

/// A reply in its two parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split<'a> {
    /// Without the tags around it.
    pub reasoning: &'a str,
    /// The end of the reply, and all of it if it holds no reasoning.
    pub answer: &'a str,
}

/// What comes before a closing tag is reasoning, and so is all of a reply that opens with a tag and never closes it.
/// A tag that the reply only quotes or talks about is text.
pub fn split(reply: &str) -> Split<'_> {
    let end = TAGS.iter().filter_map(|(open, close)| Some((last_closing(reply, open, close)?, close.len()))).max();
    let (thought, rest) = end.map_or(("", reply), |(at, tag)| (&reply[..at], reply[at + tag..].trim_start()));
    let (thought, answer) = if is_unfinished(rest) { (reply, "") } else { (thought, rest) };
    let thought = thought.trim();
    let reasoning = TAGS.iter().find_map(|(open, _)| thought.strip_prefix(open)).unwrap_or(thought).trim_start();
    Split { reasoning, answer }
}

fn is_unfinished(text: &str) -> bool {
    let after = TAGS.iter().find_map(|(open, _)| text.trim_start().strip_prefix(open));
    after.is_some_and(|after| !after.is_empty() && !goes_on(after))
}

fn last_closing(reply: &str, open: &str, close: &str) -> Option<usize> {
    let (mut start, mut last) = (0, None);
    for (at, _) in reply.match_indices(close).take(MAX_TAGS) {
        if closes(&reply[start..at], &reply[at + close.len()..], open) {
            (start, last) = (at + close.len(), Some(at));
        }
    }
    last
}

/// Whether a closing tag between these two texts is in use, and not just mentioned.
fn closes(before: &str, after: &str, open: &str) -> bool {
    let line_before = before.rsplit('\n').next().unwrap_or_default();
    let line_after = after.lines().next().unwrap_or_default();
    let encloses = |mark, before: &str, after: &str| before.matches(mark).count() % 2 == 1 && after.contains(mark);
    if let Some(inside) = before.trim_start().strip_prefix(open) {
        let is_quoted = line_before.ends_with('`') && line_after.starts_with('`');
        return !(is_quoted || (is_no_thought(inside) && goes_on(after)));
    }
    let quoted = ["`", "\""].into_iter().any(|mark| encloses(mark, line_before, line_after))
        || (line_before.ends_with(['\'', '‘', '“']) && line_after.starts_with(['\'', '’', '”']));
    if quoted || encloses(FENCE, before, after) {
        return false;
    }
    let is_last = after.trim().is_empty();
    if let Some((lead, _)) = before.rsplit_once(open) {
        return !is_last && (lead.ends_with('\n') || line_before.is_empty());
    }
    let follows_word = line_before.ends_with(' ') && !line_before.trim_end().ends_with(['.', '!', '?']);
    let is_first = before.trim().is_empty();
    !((follows_word || is_first) && (is_last || goes_on(after)))
}

/// Whether the text between two tags only stands for reasoning, as `...` does, or leads up to the second as a word.
fn is_no_thought(inside: &str) -> bool {
    let leads_on = ["and", "or", "while", "whereas", "with", "by", "the"].map(|word| format!(" {word} "));
    matches!(inside.trim(), "..." | "…")
        || (goes_on(inside) && !inside.contains('\n') && leads_on.iter().any(|end| inside.ends_with(end)))
}

/// Whether the text after a tag reads as the rest of a sentence.
fn goes_on(after: &str) -> bool {
    match after.strip_prefix(' ') {
        Some(word) => word.starts_with(char::is_lowercase),
        None => {
            let rest = after.trim_start_matches(['.', '…', ',', ';', ':', '?', ')']);
            rest.len() < after.len() && !rest.starts_with(char::is_alphanumeric)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn what_comes_before_the_closing_tag_is_reasoning() {
        for (reply, reasoning, answer) in [
            ("<think>Six sevens.</think>42", "Six sevens.", "42"),
            ("\n<think>\nSix sevens.\n</think>\n\n42", "Six sevens.", "42"),
            ("<think>\n\n</think>\n\n42", "", "42"),
            ("<think>Six sevens.</think> forty-two", "Six sevens.", "forty-two"),
            ("<think>A 6\" nail.</think>\"42\"", "A 6\" nail.", "\"42\""),
            ("<think> six sevens </think> forty-two", "six sevens", "forty-two"),
            ("<think> hm, six sevens\n</think> it is 42.", "hm, six sevens", "it is 42."),
            ("Six sevens.</think>42", "Six sevens.", "42"),
            ("the answer is A? No. </think> the answer is B", "the answer is A? No.", "the answer is B"),
            ("so \\boxed{12}, or not\r\n</think>\r\n42", "so \\boxed{12}, or not", "42"),
            ("</think>\n\n42", "", "42"),
            ("one half</think>.5", "one half", ".5"),
            ("They ask about <think> tags.\n</think>\nYes", "They ask about <think> tags.", "Yes"),
            ("<think>a</think>A<think>b\n</think>B", "a</think>A<think>b", "B"),
            ("<think>Hm.</think>It ends with `</think>`.", "Hm.", "It ends with `</think>`."),
            ("<think>Hm.</think>Use <think> and </think>.", "Hm.", "Use <think> and </think>."),
            ("<think>I end with `</think>`.</think>42", "I end with `</think>`.", "42"),
            ("[THINK]Hm.[/THINK]42", "Hm.", "42"),
            ("<thinking>Hm.</thinking>\n42", "Hm.", "42"),
            ("<think>Hm.</think>", "Hm.", ""),
            ("<think>\nThe answer is A, unless", "The answer is A, unless", ""),
        ] {
            assert_eq!(split(reply), Split { reasoning, answer }, "{reply:?}");
        }
    }

    #[test]
    fn a_reply_that_only_mentions_a_tag_keeps_its_text() {
        for reply in [
            " 42\n",
            "Some models open with <think>.",
            "<think>",
            "</think>",
            "<think> is a tag.",
            "<think> opens it and </think> closes it.",
            "<think>...</think> holds the reasoning.",
            "Reasoning goes between <think> and </think> tags.",
            "Write <think>foo</think> First.",
            "It ends at </think> in most models.",
            "The tag is </think>",
            "The tag is: </think>.",
            "It ends at `</think>`. Then comes the answer.",
            "text.split('</think>')[-1]",
            "{\"text\": \"a</think>b\"}",
            "Like this:\n```\n<think>\nHm.\n</think>\n42\n```",
            "42\n<think>Was that right?</think>",
        ] {
            assert_eq!(split(reply), Split { reasoning: "", answer: reply }, "{reply:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_answer_is_the_end_of_the_reply(reply in "(<think>|</think>|◁/think▷|```|[ \n`\".aBé]){0,12}") {
            let Split { reasoning, answer } = split(&reply);
            prop_assert!(reply.strip_suffix(answer).is_some_and(|lead| lead.contains(reasoning)));
        }
    }
}
