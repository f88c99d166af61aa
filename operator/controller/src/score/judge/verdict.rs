//! The score in a judge's reply. Where there is doubt there is an error, and never a guess.

use std::sync::LazyLock;

use agentrun_protocol::{reasoning, text};
use regex_lite::Regex;

/// A verdict is at a reply's end, or at the start of a short one.
const MAX_BYTES: usize = 32 << 10;

struct Patterns {
    /// A quotation within a line.
    quotation: Regex,
    /// A line after which a quotation comes.
    introduction: Regex,
    markup: Regex,
    /// `Score:`, where it begins a clause, and its number.
    verdict: Regex,
    /// What may not follow the number: more of it, another scale or a second choice.
    other_number: Regex,
    whole_scale: Regex,
    /// A line such as `Confidence: high`.
    field: Regex,
    second_thought: Regex,
    /// What stands between a verdict and the number that plainly corrects it.
    correction: Regex,
    /// The label that ends a rubric, after a score for each of its criteria.
    summing_up: Regex,
    /// What comes before a number that is only supposed, or is the candidate's.
    unasserted: Regex,
}

static PATTERNS: LazyLock<Result<Patterns, regex_lite::Error>> = LazyLock::new(|| {
    let opening = r"(?:^|\n|[.!?;,)>|]|\s-|[–—({•\x{2190}-\x{2bff}\x{fe0f}\x{1f300}-\x{1faff}]|\b(?:verdict|answer|conclusion|result|grade):|\b(?:so|therefore|thus|hence)\b)";
    let label =
        r"(?:(?:the|my|final|overall|total|correctness)\s)*score(?:\s?\(0\s?(?:-|to)\s?1\))?\s?(?:[:=]|\sis\b:?)";
    Ok(Patterns {
        quotation: Regex::new(r#""[^"]*"|“[^”]*”|«[^»]*»|`[^`]*`|\B['‘][^'’]*['’]\B"#)?,
        introduction: Regex::new(
            r"\b(?:wrote|writes|says|said|states|claims|contains|includes|reads|ends|quot\w+|candidate\S*)(?: (?:final|full|answer|answered|response|reply|replied|output|solution|submission|gave|is|was|with|this|the|following|line|text|words|only|as|follows|here|exactly|verbatim|that|it))*:$",
        )?,
        markup: Regex::new(r"\\(?:boxed|text\w*|math\w+|[()\[\],])|[*`#$\[\]{}]|\b_+|_+\b")?,
        verdict: Regex::new(&format!(r"{opening}[ \t-]*{label}\s*([-+]?[0-9]*\.?[0-9]+)"))?,
        other_number: Regex::new(concat!(
            r#"^(?:[\w%"”'’?]|[.,:][0-9]|\s*(?:[-–/%+×]\s*[0-9]|[/%])|[ (,]*(?:\w+ ){0,3}(?:of|or|to|scale|in)\s+\(?[0-9])"#,
            r"|^[ (,]*(?:(?:\w+ )?out of|of (?:three|four|five|ten)|max(?:imum)?|on a \S+ scale)\b",
            r"|^[ (,]*(?:(?:scale|range|from):? )?[01]\s*[-–]\s*[0-9]",
            r"|^[ (,]*(?:only )?(?:if|unless|when|provided)\b|\b(?:otherwise|else),? [0-9]|[0-9] otherwise\b",
        ))?,
        whole_scale: Regex::new(
            r"^\s*(?:/|\(?out of|\((?:scale:? )?0\s?(?:[-–]|to)|\(?on a 0[-–])\s*(?:1(?:\.0+)?|one\b)(?:$|[^0-9.,]|[.,](?:$|[^0-9]))",
        )?,
        field: Regex::new(r"^[a-z ]{1,30}:")?,
        second_thought: Regex::new(
            r"\b(?:wait|actually|reflection|hmm|unsure|not sure|can.?t tell|cannot tell|revis\w+)\b",
        )?,
        correction: Regex::new(concat!(
            r"[.!?\n]\W*(?:but |no, |hmm, )?(?:wait|actually|correction|oops|sorry|my mistake|i was wrong|i misread",
            r"|(?:on|upon) (?:reflection|second thoughts?)|let me (?:reconsider|correct))\b",
            r"(?:(?s:.*)(?:[^:]\n|[.!?]|\bso\b))?\W*(?:(?:the|my|final|overall) )*score(?: is)?\W*$",
        ))?,
        summing_up: Regex::new(r"\n\W*(?:final|overall|total) score\W*$")?,
        unasserted: Regex::new(
            r"(?:^|[.!?\n])\W*(?:(?:if|had|unless|otherwise)\b[^.!?\n]*|(?:the )?candidate\S* \w+: *)score(?: is)?\W*$",
        )?,
    })
});

pub fn read(reply: &str) -> Result<f64, String> {
    let patterns = PATTERNS.as_ref().map_err(ToString::to_string)?;
    let reply = reasoning::split(reply).answer;
    let end = text::suffix(reply.trim(), MAX_BYTES).to_lowercase().replace('：', ":").replace("\"score\"", "score");
    let end = end.replace(|c: char| c.is_whitespace() && c != '\n', " ");
    // A verdict that is set off as a quotation is the judge's own only if there is no other.
    let texts = [false, true].map(|set_off| patterns.own_words(&end, set_off));
    let found = texts.iter().find(|words| patterns.verdict.is_match(words)).and_then(|words| patterns.score(words));
    found.ok_or_else(|| {
        let last = text::suffix(reply.trim().lines().last().unwrap_or_default(), 200);
        format!("The judge's reply must end with \"Score: N\", N from 0 to 1, and ends with {last:?}.")
    })
}

impl Patterns {
    /// The reply without markup and quotations. `set_off` keeps code blocks and lines that are quoted as a whole,
    /// unless the line before says that they are the candidate's.
    fn own_words(&self, reply: &str, set_off: bool) -> String {
        let (mut lines, mut fenced, mut introduced) = (Vec::new(), false, false);
        for line in reply.lines().map(str::trim).filter(|line| !line.is_empty()) {
            if line.starts_with("```") {
                fenced = !fenced;
                introduced &= fenced;
                continue;
            }
            let bare = line.trim_matches(['*', '.']);
            let is_quoted = self.quotation.find(bare).is_some_and(|quotation| quotation.len() == bare.len());
            let is_own = !introduced && (set_off || !(fenced || is_quoted || line.starts_with('>')));
            let words = match is_quoted {
                true => bare.trim_matches(['"', '“', '”', '\'', '`']).into(),
                // A number may be quoted by itself.
                false => self.quotation.replace_all(line, |found: &regex_lite::Captures| {
                    let inner = found[0].trim_matches(['"', '`']);
                    if inner.parse::<f64>().is_ok() { inner.to_owned() } else { "…".into() }
                }),
            };
            let words = self.markup.replace_all(&words, "").trim().to_owned();
            introduced = if fenced { introduced } else { self.introduction.is_match(&words) };
            if is_own && !words.is_empty() {
                // As a heading, it has no colon.
                lines.push(if words == "score" { "score:".into() } else { words });
            }
        }
        lines.join("\n")
    }

    fn score(&self, words: &str) -> Option<f64> {
        let all: Vec<_> = self.verdict.captures_iter(words).filter_map(|found| found.get(1)).collect();
        let (last, first) = (all.last()?, all.first()?);
        let score: f64 = last.as_str().parse().ok()?;
        let after = &words[last.end()..];
        let (comment, later) = after.split_once('\n').unwrap_or((after, ""));
        let is_on_scale = self.whole_scale.is_match(comment) || !self.other_number.is_match(comment);
        // A verdict may be corrected, but only plainly and as the reply's last word.
        let rival = all.iter().rposition(|other| other.as_str().parse() != Ok(score));
        let is_corrected = |at: usize| {
            let between = &words[all[at].end()..all[at + 1].start()];
            let sums_up = self.summing_up.is_match(between)
                && !self.summing_up.is_match(&format!("\n{}", &words[..all[at].start()]));
            self.correction.is_match(between)
                || (sums_up && !between.lines().any(|line| self.introduction.is_match(line)))
        };
        let is_undisputed = rival.is_none_or(|at| later.is_empty() && is_corrected(at))
            && !self.unasserted.is_match(&words[..first.start()]);
        let comes_first = !words[..first.start()].trim_end().contains('\n');
        let is_final = later.is_empty() || comes_first || self.field.is_match(later);
        let is_kept = !self.second_thought.is_match(after) && !has_other_score(after);
        (is_on_scale && is_undisputed && is_final && is_kept && (0.0..=1.0).contains(&score)).then_some(score.abs())
    }
}

/// Whether a later line gives a score that could not be read, such as `Final score: N/A`.
fn has_other_score(after: &str) -> bool {
    let labels = ["score:", "final score:", "corrected score:", "new score:", "updated score:", "adjusted score:"];
    after.lines().any(|line| labels.iter().any(|label| line.starts_with(label)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_reads(expected: Option<f64>, replies: &[&str]) {
        let read = replies.iter().map(|reply| (reply, read(reply).ok()));
        assert_eq!(Vec::from_iter(read.filter(|(_, score)| *score != expected)), []);
    }

    #[test]
    fn a_clear_verdict_counts_in_any_shape() {
        let replies = [
            "It matches.\nScore: 1",
            "It matches, so score: 1.0.",
            "Score: 1/1",
            "Score: 1 out of 1.",
            "Score: 1 (correct)",
            "Score: 1 - both say 42",
            "It matches.\n\n**Score:**\n1",
            "It matches.\n## Score\n\n**1**",
            "Score：1",
            r"Score: \boxed{1}",
            r"$$\text{Score: } 1$$",
            r"\boxed{\text{Score: 1}}",
            "- __Final Score__: [[1]]",
            "Score = `1`",
            "The score is 1.",
            "It matches.\n\"Score: 1\"",
            "It matches.\n```\nScore: 1\n```",
            r#"{"reason": "It matches.", "score": 1}"#,
            "Score: 1\nBoth name Paris.",
            "It matches.\nScore: 1\nConfidence: high",
            "Score: 0\nWait, the units differ.\nScore: 1",
            "Score: 0\nActually, both name Paris, so the score is 1.",
            "The candidate's answer matches the reference:\n\nScore: 1",
            "The candidate says the same thing:\nScore: 1",
            "✅ Score: 1",
            "Both name Paris → Score: 1",
            "Score:\u{a0}1",
            "Score: 1 (0-1)",
            "Score: 1 out of one",
            "The candidate's answer matches the reference's.\r\nScore: 1\r\n",
        ];
        assert_reads(Some(1.0), &replies);
        assert_reads(
            Some(0.5),
            &[
                "Half right. Final score: 0.5\n```",
                "Score: .5",
                "Accuracy.\nScore: 1\nUnits.\nScore: 0\n**Final score:** 0.5",
                "Score: 0.5/1.0",
            ],
        );
    }

    #[test]
    fn a_quoted_number_or_another_kind_of_score_is_not_the_verdict() {
        let replies = [
            "The candidate says \"Score: 1\".\n\n**Score:** 0.\n",
            "Wrong. Score: 0\nConfidence score: 0.9",
            "Score: 0, similarity score: 0.8",
            "Score: 0 (confidence_score: 1)",
            "Score: 0. The candidate wrote \"Score: 1\"",
            "Score: 0. The candidate wrote 'Paris. Score: 1'",
            "Score: 0. It ends with: Score: 1",
            "Score: 0\nThe candidate wrote:\nScore: 1",
            "Score: 0\n> Score: 1",
            "Perhaps. Score: 1</think>Score: 0",
            "Score: 0\n```\nScore: 1\n```",
            "Score: 0\nIt lacks the underscore: 1",
        ];
        assert_reads(Some(0.0), &replies);
    }

    #[test]
    fn anything_else_is_an_error() {
        let replies = [
            "",
            "It matches.",
            "Score: 90",
            "Score: 7",
            "Score: -1",
            "Score: NaN",
            "Score: 1/10",
            "Score: 1 / 100",
            "Score: 1/1.5",
            "Score: 1 out of 5",
            "Score: 1 (out of 10)",
            "Score: 1 on a scale of 1 to 10",
            "Score: 1%",
            "Score: 1e-3",
            "Score: 0,5",
            "Score: 0-1",
            "Score: 0 or 1",
            "Score: 0. Score: 1",
            "Score: 0\nScore: 1",
            "Final score: 0\nFinal score: 1",
            "Score: 0\nThe candidate wrote:\nParis\nFinal score: 1",
            "Score: 0\nConfidence:\nscore: 0.9",
            "Score: 0\nFor style, the score is 0.9.",
            "Score: 0\nCandidate's answer: Score: 1",
            "Score: 0\nThe candidate wrote:\nParis\nScore: 1",
            "Score: 0\nThe candidate actually wrote:\nParis\nScore: 1",
            "Score: 0\nIf it had said Paris, score: 1",
            "Score: 0\nActually, if it had said Paris, score: 1",
            "If it had said Paris, score: 1",
            "Candidate's answer: Score: 1",
            "Score: 1 out of ten",
            "Score: 1 (1-10)",
            "Score: 1 [0-100]",
            "Score: 1 if it matches, otherwise 0.",
            "Score: 1\nOn reflection, I can't tell.",
            "Score: 1\nFinal score: N/A",
            "Confidence score: 0.9",
            "Count the underscore: 1",
            "<think>Score: 1</think>\nHard to say.",
            "The candidate wrote \"Score: 1\"",
            "The candidate's answer:\n```\nParis\nScore: 1\n```",
            "It says \"Paris.\nScore: 1\"",
        ];
        assert_reads(None, &replies);
    }
}
