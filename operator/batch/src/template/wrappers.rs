//! Finds a simple command's program behind keywords, assignments and programs such as `timeout`.

const KEYWORDS: &str = "! { if then elif else while until do command builtin nohup setsid busybox unshare taskset chrt";
/// Each with its options that take the next word as their value.
const WRAPPERS: [(&str, &str); 9] = [
    ("timeout", "-s -k --signal --kill-after"),
    ("env", "-u -C --unset --chdir"),
    ("sudo", "-u -g -D --user --group"),
    ("xargs", "-I -a -d -E -n -L -P -s --arg-file --delimiter"),
    ("stdbuf", "-i -o -e"),
    ("nice", "-n"),
    ("ionice", "-c -n"),
    ("time", "-f -o"),
    ("exec", "-a"),
];

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

pub fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

/// The place of the program's name, or the number of words if there is none.
pub fn program(words: &[&str]) -> usize {
    let (mut at, mut valued, mut awaits_duration) = (0, "", false);
    while let Some(word) = words.get(at) {
        let name = file_name(word);
        if word.starts_with('-') {
            at += usize::from(valued.split(' ').any(|option| option == *word));
        } else if awaits_duration {
            awaits_duration = false;
        } else if let Some((_, options)) = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == name) {
            (valued, awaits_duration) = (options, name == "timeout");
        } else if !(KEYWORDS.split(' ').any(|keyword| keyword == name)
            || word.starts_with(|c: char| c.is_ascii_digit())
            || is_assignment(word))
        {
            break;
        }
        at += 1;
    }
    at.min(words.len())
}

/// What `xargs`, among these words before a program, replaces by each line that it reads.
pub fn replaced<'a>(prefixes: &[&'a str]) -> Option<&'a str> {
    let options = &prefixes[prefixes.iter().position(|word| file_name(word) == "xargs")?..];
    let mark = options.iter().enumerate().find_map(|(at, option)| {
        let short = option.strip_prefix('-').map(|letters| letters.trim_start_matches(['0', 'r', 't']));
        match short? {
            "I" => options.get(at + 1).copied(),
            "i" | "-replace" => Some("{}"),
            other => other.strip_prefix(['I', 'i']).or(other.strip_prefix("-replace=")),
        }
    });
    mark.filter(|mark| !mark.is_empty())
}
