//! A reply as words and punctuation, without its Markdown, LaTeX and quotation marks.

/// Stands for markup that ends just after a letter, as in `**A**`. It shows that the letter is no English word.
pub const CLOSE: &str = "}";
pub const BOX: &str = "\\boxed";
/// No phrase is longer, which keeps the time for a reply in proportion to its length.
const REACH: usize = 40;

#[derive(Clone, Copy)]
pub struct Word<'a> {
    pub text: &'a str,
    /// Whether white space comes before it.
    pub spaced: bool,
}

const LINE_END: Word = Word { text: "\n", spaced: true };

pub fn split(reply: &str) -> Vec<Word<'_>> {
    let (mut words, mut rest, mut spaced) = (Vec::<Word>::new(), reply, true);
    while let Some(first) = rest.chars().next() {
        let (piece, after) = rest.split_at(length(rest, first));
        let last = words.last().map_or("\n", |word| word.text);
        let follows_letter = !spaced && last.len() == 1 && last.starts_with(char::is_alphabetic);
        let text = match piece {
            "\n" if last == "\n" => "",
            "</answer>" | "\n" => "\n",
            "<answer>" | BOX | "\\fbox" => BOX,
            "[" | "（" | "【" => "(",
            "]" | "）" | "】" => ")",
            "：" => ":",
            "，" | "、" => ",",
            "。" => ".",
            "–" | "—" | "→" => "-",
            "_" | "*" if follows_letter && after.starts_with(|c: char| c.is_alphanumeric() || c == '{') => "^",
            "'" if follows_letter && after.starts_with('(') => "^",
            "*" | "_" | "`" | "$" | "\"" | "'" | "”" | "’" | "}" | "\\)" if follows_letter => CLOSE,
            "*" | "_" | "`" | "$" | "\"" | "'" | "”" | "’" | "}" | "{" | "“" | "‘" | "#" | "~" => "",
            _ if matches!(first, 'Ａ'..='Ｊ') => &"ABCDEFGHIJ"[first as usize - 'Ａ' as usize..][..1],
            _ if is_operator(piece) => "=",
            _ if first == '\\' || first.is_whitespace() || !(first.is_ascii() || is_in_word(first)) => "",
            _ => piece,
        };
        if !text.is_empty() {
            words.push(Word { text, spaced });
        }
        spaced = first.is_whitespace() || piece == "\\ " || (spaced && text.is_empty());
        rest = after;
    }
    words
}

/// A LaTeX command that makes a formula of the letters beside it, as `\cup` does and `\textbf` doesn't.
fn is_operator(piece: &str) -> bool {
    let layout = ["text", "math", "bf", "rm", "bold", "display", "left", "right", "quad", "qquad", "under", "end"];
    let name = piece.strip_prefix('\\').filter(|name| name.len() > 1 && name.is_ascii());
    name.is_some_and(|name| !layout.iter().any(|start| name.starts_with(start)))
}

/// Scripts that are written without spaces would swallow a letter that stands among them.
fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() && c < '\u{2e80}'
}

/// Of the word, the LaTeX command or the single character that `text` begins with.
fn length(text: &str, first: char) -> usize {
    let run = |from: usize| text[from..].find(|c| !is_in_word(c)).map_or(text.len(), |end| from + end);
    let after = |at: usize| text[at..].chars().next().map_or(0, char::len_utf8);
    if let Some(tag) = ["<answer>", "</answer>"].iter().find(|tag| text.starts_with(**tag)) {
        tag.len()
    } else if first == '\\' {
        run(1).max(1 + after(1))
    } else if is_in_word(first) {
        let end = run(0);
        let is_contraction = text[end..].strip_prefix(['\'', '’']).is_some_and(|rest| rest.starts_with(is_in_word));
        if is_contraction { run(end + after(end)) } else { end }
    } else {
        first.len_utf8()
    }
}

/// Reads words forwards or backwards. A set of words is written with spaces between them, and beyond either end of
/// the reply there are line ends.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    words: &'a [Word<'a>],
    pub at: isize,
    step: isize,
}

impl<'a> Cursor<'a> {
    pub fn new(words: &'a [Word<'a>]) -> Self {
        Self { words, at: 0, step: 1 }
    }

    /// A cursor that reads the words before this one, the nearest first.
    pub fn before(self) -> Self {
        Self { at: self.at - 1, step: -1, ..self }
    }

    pub fn forwards(self) -> Self {
        Self { step: 1, ..self }
    }

    pub fn word(self) -> Word<'a> {
        usize::try_from(self.at).ok().and_then(|at| self.words.get(at)).copied().unwrap_or(LINE_END)
    }

    pub fn next(self) -> Self {
        Self { at: self.at + self.step, ..self }
    }

    pub fn is_outside(self) -> bool {
        !usize::try_from(self.at).is_ok_and(|at| at < self.words.len())
    }

    pub fn is(self, set: &str) -> bool {
        let text = self.word().text;
        let plain = text.contains('’').then(|| text.replace('’', "'"));
        set.split(' ').any(|word| word.eq_ignore_ascii_case(plain.as_deref().unwrap_or(text)))
    }

    pub fn is_word(self) -> bool {
        self.word().text.starts_with(char::is_alphanumeric)
    }

    /// Moves past one word of the set, if that is next.
    pub fn take(&mut self, set: &str) -> bool {
        let found = self.is(set);
        if found {
            *self = self.next();
        }
        found
    }

    /// The cursor after all the words of the set that come next.
    pub fn past(mut self, set: &str) -> Self {
        for _ in 0..REACH {
            if self.is_outside() || !self.take(set) {
                break;
            }
        }
        self
    }

    /// This place and those that follow, up to a word of the set.
    pub fn until(self, set: &'static str) -> impl Iterator<Item = Self> + Clone {
        let places = std::iter::successors(Some(self), |place| Some(place.next()));
        places.take(REACH).take_while(move |place| !place.is_outside() && !place.is(set))
    }
}
