//! The methods that need only the answer's text.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Equal, but for white space at the ends and the kind of line ending.
pub fn exact(answer: &str, expected: &str) -> bool {
    answer.trim().lines().eq(expected.trim().lines())
}

/// The letter that an answer chooses.
///
/// The last explicit statement counts, so that a correction beats what it corrects. Failing one, the answer has to
/// begin or end with the letter, set off from other words: "A cell divides" chooses nothing.
pub fn choice(answer: &str) -> Option<char> {
    static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        let lead = r"(?:(?i:\b(?:answer|choice)\b(?:\W{0,3}(?:is|should be|would be|must be)\b)?|\bit(?:'s| is)\b|\bchoose\b)(?:\W{0,4}(?i:actually|option|clearly|therefore)\b)*|\\boxed\{(?:\\\w+\{)?)";
        // Before a lower-case word, A and I are usually English.
        let letter = r"(?:([B-HJ-Z])\b|([AI])\b(?:$|[^ ']| (?:$|[^a-z]|because\b|since\b|as\b)))";
        let patterns = [
            format!(r"{lead}\W{{0,8}}?{letter}"),
            r"^\W*([A-Za-z])\W*$".to_owned(),
            r"^\W*([A-Z])(?:[).,:;*\]\n]| [-(]| because\b| since\b| is (?:correct|right|the))".to_owned(),
            r"\n\W*([A-Z])\W*$".to_owned(),
        ];
        patterns.iter().filter_map(|pattern| Regex::new(pattern).ok()).collect()
    });
    let found = PATTERNS.iter().find_map(|pattern| pattern.captures_iter(answer.trim()).last())?;
    found.iter().skip(1).flatten().next()?.as_str().chars().next().map(|letter| letter.to_ascii_uppercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_forgives_only_the_white_space_around_an_answer() {
        assert!(exact(" a\r\nb\n", "a\nb"));
        assert!(!exact("42.0", "42") && !exact("Paris", "paris") && !exact("", "0"));
    }

    #[test]
    fn the_chosen_letter_is_found_in_answers_as_models_write_them() {
        let cases = [
            ("B", Some('B')),
            ("(c)", Some('C')),
            ("**D**. Benzene", Some('D')),
            ("B, since a ring forms", Some('B')),
            ("A is correct", Some('A')),
            ("The answer is A. Wait, no: the answer is C.", Some('C')),
            ("A. No, sorry, it's actually option B", Some('B')),
            ("Final answer: **A**", Some('A')),
            ("The answer is A because it boils", Some('A')),
            (r"So $\boxed{\text{E}}$", Some('E')),
            ("Let me think.\nIt boils.\nD", Some('D')),
            ("A cell divides in two", None),
            ("Answer: I cannot tell", None),
            ("The answer is Benzene", None),
            ("", None),
        ];
        for (answer, letter) in cases {
            assert_eq!(choice(answer), letter, "{answer}");
        }
    }
}
