//! Changes to a file's bytes. All that is outside the change stays exactly as it was.

use std::ops::Range;

use memchr::memmem;

use super::view::{self, BOM};

const MAX_MATCHES_LISTED: usize = 10;
const CONTEXT_LINES: usize = 3;

pub struct Edit {
    pub bytes: Vec<u8>,
    /// Where the new text is.
    changed: Range<usize>,
}

impl Edit {
    fn new(file: &[u8], old: Range<usize>, new: &str) -> Result<Self, String> {
        require_one_encoding(file, new)?;
        let bytes = [&file[..old.start], new.as_bytes(), &file[old.end..]].concat();
        Ok(Self { bytes, changed: old.start..old.start + new.len() })
    }

    /// The changed lines among their neighbours.
    pub fn excerpt(&self) -> String {
        let [first, last] = [self.changed.start, self.changed.end].map(|offset| line_at(&self.bytes, offset));
        view::numbered(&self.bytes, first.saturating_sub(CONTEXT_LINES), last + CONTEXT_LINES)
    }
}

/// The model is never shown a line's CR, so its LF matches either ending. If it does write a CR, it means it.
pub fn replace(file: &[u8], old: &str, new: &str) -> Result<Edit, String> {
    if old.is_empty() {
        return Err("old_str is empty. To add text, use insert or create.".into());
    }
    let is_literal = old.contains('\r');
    let seen = || (0..file.len()).filter(|at| is_literal || !file[*at..].starts_with(b"\r\n"));
    let text: Vec<u8> = seen().map(|at| file[at]).collect();
    let finder = memmem::Finder::new(old);
    // Matches that overlap are as ambiguous as any.
    let next = |last: &usize| finder.find(&text[last + 1..]).map(|at| last + 1 + at);
    let starts: Vec<_> = std::iter::successors(finder.find(&text), next).take(MAX_MATCHES_LISTED + 1).collect();
    let [start] = starts[..] else {
        if starts.is_empty() {
            require_one_encoding(file, old)?;
        }
        return Err(if starts.is_empty() { no_match(file, old) } else { many_matches(&text, &starts) });
    };
    // Just past the byte before, which keeps a CR with its LF.
    let in_file = |offset: usize| offset.checked_sub(1).and_then(|before| seen().nth(before)).map_or(0, |at| at + 1);
    let range = in_file(start)..in_file(start + old.len());
    let new = if is_literal { new.into() } else { with_ending(new, ending_near(file, range.start)) };
    Edit::new(file, range, &new)
}

/// Adds whole lines after line `after`, where 0 is the top.
pub fn insert(file: &[u8], after: usize, new: &str) -> Result<Edit, String> {
    let count = view::lines(file).count();
    if after > count {
        return Err(format!("insert_line must be from 0 to {count}, the number of lines."));
    }
    let top = if file.starts_with(BOM) { BOM.len() } else { 0 };
    let at = top + view::lines(file).take(after).map(<[u8]>::len).sum::<usize>();
    let new = if after > 0 && file[at - 1] != b'\n' {
        format!("\n{new}")
    } else if new.ends_with('\n') {
        new.into()
    } else {
        format!("{new}\n")
    };
    Edit::new(file, at..at, &with_ending(&new, ending_near(file, at)))
}

/// The model's text is UTF-8. Which other encoding a file has can only be guessed, but they agree on ASCII.
fn require_one_encoding(file: &[u8], text: &str) -> Result<(), String> {
    match (text.chars().find(|c| !c.is_ascii()), str::from_utf8(file)) {
        (Some(character), Err(error)) => Err(format!(
            "it is not UTF-8 (see line {}), so {character:?} can't be matched or written in its encoding. Use only \
             ASCII, edit it with a program that names the encoding, or convert it first with iconv.",
            line_at(file, error.valid_up_to())
        )),
        _ => Ok(()),
    }
}

/// That of the line at `offset`, or else of the one before.
fn ending_near(file: &[u8], offset: usize) -> &'static str {
    let newline = memchr::memchr(b'\n', &file[offset..]).map(|at| offset + at).or_else(|| memchr::memrchr(b'\n', file));
    if newline.is_some_and(|at| file[..at].ends_with(b"\r")) { "\r\n" } else { "\n" }
}

fn with_ending(text: &str, ending: &str) -> String {
    if ending == "\n" { text.into() } else { text.replace("\r\n", "\n").replace('\n', ending) }
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &bytes[..offset]).count()
}

fn no_match(file: &[u8], old: &str) -> String {
    let mistake = "old_str is not in the file. It must match exactly, with tabs and spaces, and without line numbers.";
    let opening = old.lines().map(str::trim).find(|line| !line.is_empty());
    match opening.and_then(|line| memmem::find(file, line.as_bytes())).map(|at| line_at(file, at)) {
        Some(line) => {
            let nearest = view::numbered(file, line, line + old.lines().count());
            format!("{mistake} Something like it starts at line {line}:\n{nearest}")
        }
        None => mistake.into(),
    }
}

fn many_matches(text: &[u8], starts: &[usize]) -> String {
    let lines: Vec<_> = starts.iter().take(MAX_MATCHES_LISTED).map(|at| line_at(text, *at).to_string()).collect();
    let more = if starts.len() > MAX_MATCHES_LISTED { " and more" } else { "" };
    format!("old_str matches at lines {}{more}. Add text around it so that it matches once.", lines.join(", "))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_replacement_takes_the_files_line_endings() {
        for (file, old, new, expected) in [
            ("a\r\nb\r\nc", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc"),
            ("a\r\nb\r\nc", "\nb\n", "", "ac"),
            ("a\r\nb", "b", "x\ny", "a\r\nx\r\ny"),
            ("a\r\nb\nc\n", "b", "x\ny", "a\r\nx\ny\nc\n"),
            ("a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n"),
            ("\u{feff}\ta", "\ta", "\t\tb", "\u{feff}\t\tb"),
        ] {
            assert_eq!(replace(file.as_bytes(), old, new).unwrap().bytes, expected.as_bytes(), "{file:?}, {old:?}");
        }
    }

    #[test]
    fn anything_but_one_match_is_explained() {
        for (file, old, expected) in [
            ("a\nb\r\na\n", "a", "at lines 1, 3."),
            ("aaa", "aa", "at lines 1, 1."),
            (&"a\n".repeat(99), "a", "9, 10 and more."),
            ("a\n\tb\n", "    b", "starts at line 2:\n     2\t\tb\n"),
            ("a", "b", "not in the file"),
            ("a", "", "is empty"),
        ] {
            let mistake = replace(file.as_bytes(), old, "").err().unwrap();
            assert!(mistake.contains(expected), "{mistake}");
        }
    }

    #[test]
    fn an_insertion_is_whole_lines() {
        for (file, after, new, expected) in [
            ("", 0, "x", "x\n"),
            ("\u{feff}a\r\n", 0, "x\ny", "\u{feff}x\r\ny\r\na\r\n"),
            ("a\nb", 1, "x\n", "a\nx\nb"),
            ("a\nb\n", 2, "x", "a\nb\nx\n"),
            ("a\r\nb", 2, "x", "a\r\nb\r\nx"),
        ] {
            assert_eq!(insert(file.as_bytes(), after, new).unwrap().bytes, expected.as_bytes(), "{file:?}");
        }
        assert!(insert(b"a\n", 2, "x").err().unwrap().contains("from 0 to 1"));
    }

    #[test]
    fn a_file_never_gains_a_second_encoding() {
        let latin = b"tea\ncaf\xe9\n";
        for refused in [insert(latin, 0, "thé"), replace(latin, "tea", "thé"), replace(latin, "café", "tea")] {
            assert!(refused.err().unwrap().contains("not UTF-8 (see line 2), so 'é'"));
        }
        assert_eq!(replace(latin, "tea", "milk").unwrap().bytes, b"milk\ncaf\xe9\n");
        assert_eq!(insert("café\n".as_bytes(), 1, "thé").unwrap().bytes, "café\nthé\n".as_bytes());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_other_byte_changes(
            sides in prop::array::uniform2(prop::collection::vec(prop::sample::select(&b"a\t\r\n\xff\xef"[..]), 0..20)),
        ) {
            let file = |middle: &str| [&sides[0], middle.as_bytes(), &sides[1]].concat();
            prop_assert_eq!(replace(&file("old"), "old", "newer").unwrap().bytes, file("newer"));
        }
    }
}
