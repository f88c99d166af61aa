//! The sense of what a provider says. Each words one fault in its own way, and a proxy wraps those words in more.
//!
//! The patterns are matched against plain words: lower case, one space apart, with `|` between clauses.

use std::sync::LazyLock;

use agentrun_protocol::text;
use regex_lite::Regex;

const MAX_BYTES: usize = 4000;
/// What follows these is the request or the reply, quoted, and may say anything.
const QUOTATIONS: [&str; 4] = ["'input':", "\"input\":", "\\\"input\\\":", "failed_generation"];

macro_rules! senses {
    ($($(#[$doc:meta])* $name:ident = $($choice:literal)|+;)*) => {$(
        $(#[$doc])*
        static $name: LazyLock<Regex> = LazyLock::new(|| compile(&[$($choice),+]));
    )*};
}

senses! {
    /// Credit that waiting won't bring back. Most come with the status of a rate limit.
    SPENT_CODE = "insufficient quota|credit balance exhausted|billing error|budget exceeded|per day per"
        | "(usage|spend) limit (exceeded|reached)";
    BUSY_CODE = "overloaded|rate limit|slow down|server busy|throttling";
    BUSY = r"overload\w*|busy|queue ~ full|capacity|high (demand|load|traffic)|no (free |available )?slots?"
        | r"too many (concurrent|pending|queued|requests)|max\w* (pending|queued|concurrent)";
    FILTER_CODE = r"polic(y|ies)|safety|moderation|inspection|guardrails?|sensitive|prohibited|recitation|refusal"
        | r"content (filter|check|block|risk)\w*|invalid prompt|blocklist|spii|flagged";
    /// These have a word of a filter's, and are none.
    NO_FILTER = r"safety (identifier|settings?)|retry policy|\w+ \w+ (unavailable|timeout)";
    FILTER = r"(was|been|is) flagged|content (filter\w*|policy|moderation|management)|usage polic(y|ies)"
        | "inappropriate content|safety (system|check|filter)s?";
    UNPARSED_CALL = "(tool use|output parse|tool call validation) failed|failed to call a function"
        | "malformed (function|tool) (call|use)|(failed to parse|error parsing) (the )?(tool|function) call";

    RATE = r"rate limit\w*|per (second|min|minute|hour|day)|i?tp[md]|throttl\w+|too many requests|resource exhausted";
    ACCOUNT = "quota|tier|plan|account|organi[sz]ation|credits?|subscription|daily|weekly|monthly|tokens limit reached"
        | r"(this|your|api|virtual) key|(proxy|gateway) (s )?(max\w*|limit)";
    /// The server lacks room just now, whatever it says of tokens.
    PASSING = r"please wait|(try again|retry) (later|shortly|in \d+\w*)|out of memory";
    /// Anything else that can be too long or exceed a limit.
    OTHER_THING = r"images?|tools?|functions?|schema|names?|ids?|keys?|stop|files?|strings?|cach\w+|cancell?ed"
        | "input (should|validation)";
    TIME = "time ?outs?|timed out|time limit|deadline|(took|taking|waited) too long";
    CAP = "max (new |output |completion )?tokens|(output|completion|budget) tokens?|maximum tokens you requested";
    CONVERSATION = "prompts?|inputs?|messages|conversation|history";
    WINDOW = "context (length|window|size|limit)|model (length|len)";
    WINDOW_CODE = r"context (length|window|size) exceeded|exceed context size|model length";
    OVERFLOW = r"(prompts?|inputs?|context|conversation|history|messages) ~ (exceed\w*|overflow\w*|too (long|large|big))"
        | r"(prompts?|inputs?|context|conversation) ~ ((longer|greater|larger) than|over the|(not|t|cannot) fit)"
        | r"(exceed\w*|than|too \w+ for|beyond|fit|reached|out of) ~ (context|model (length|len)|sequence length)"
        | r"(exceed\w*|max|maximum|range of) (\w+ )?(context|prompt|input|message) (length|size|window|tokens?)"
        | "context ((length|window|limit) )?(is |was )?(full|reached|of only)|reduce the length of"
        | "(inputs?|prompt) ~ must (be|have) (less than|fewer than|at most)"
        | r"too many (input|prompt) tokens|(prompts?|inputs?) (is|has|contains) \d+ tokens ~ (limit|max\w*)"
        | r"(supports?|accepts?|allows?) ~ \d+ (input|prompt|context) tokens";
    /// It is about the conversation only if nothing else is named that counts tokens.
    TOKEN_OVERFLOW = r"(tokens|token (count|limit)) ~ (exceed\w*|too (long|large))|too many (total )?tokens"
        | r"exceed\w* ~ (token limit|tokens)|sequence length ~ (exceed\w*|(longer|greater) than)";
    TOO_LARGE = "(request|payload|body|entity|message) ~ too (large|big|long)|(prompt|input) ~ too (large|big|long)";
    OVERSIZE = r"(request|payload|body|entity|message) ((body|payload|size|length) )+~ (exceed\w*|larger than)"
        | r"(payload|body) ~ exceed\w*|exceed\w* ~ (request|payload|body) size|message larger than";
    BYTES = r"bytes|\d* ?[km]i?b";
    ASKED = r"limit (?<limit>\d+) .*requested (?<asked>\d+)";

    BAD_REASONING = "signatures? .*(thinking|thought|reasoning)|(thinking|thought|reasoning) .*signatures?"
        | "encrypted content|bound to a different conversation|redacted thinking|thinking ~ (modified|altered)"
        | r"(invalid|corrupt\w*) (thinking|thought|reasoning) (block|item)s?";
    ROLE_ORDER = r"user ~ (after|follow\w*) ~ tool|tool ~ (followed by|before) ~ (user|assistant)|must alternate"
        | r"alternat\w+ ~ (roles?|user)|(consecutive|successive) user|assistant ~ after ~ tool";
    CACHE_MARK = "cache (control|point)|prompt caching|content.* (be|expected) (a )?(valid )?str(ing)?";
    NO_ROUTE = "(unexpected|unknown|invalid|no such) (endpoint|route|path|url)|no route|cannot post";
}

/// `~` stands for up to eight words of one clause.
#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests use each")]
fn compile(choices: &[&str]) -> Regex {
    let pattern = choices.join("|").replace("~ ", r"(?:[^ |]+ ){0,8}");
    Regex::new(&format!(r"\b(?:{pattern})\b")).expect("a valid pattern")
}

/// Which limit a request is too large for.
#[derive(Debug, PartialEq, Eq)]
pub enum Excess {
    Window,
    /// An account's or a proxy's.
    Other,
}

pub struct Words {
    /// The message, and then the codes.
    all: String,
    /// The error's own, and the names within its message, where a proxy leaves those of the provider.
    codes: String,
}

impl Words {
    pub fn new<'a>(message: &'a str, codes: impl IntoIterator<Item = &'a str>) -> Self {
        let message = text::prefix(message, MAX_BYTES);
        let message =
            &message[..QUOTATIONS.iter().filter_map(|mark| message.find(mark)).min().unwrap_or(message.len())];
        let names = message.split(|c: char| !c.is_alphanumeric() && c != '_');
        let names = names.map(plain).filter(|name| name.contains(' '));
        let own: Vec<_> = codes.into_iter().map(|code| plain(text::prefix(code, MAX_BYTES))).collect();
        Self {
            all: format!("{} | {}", plain(message), own.join(" | ")),
            codes: own.into_iter().chain(names).collect::<Vec<_>>().join(" | "),
        }
    }

    /// Gemini words a passing limit as OpenAI words spent credit, so only codes are read.
    pub fn say_spent(&self) -> bool {
        SPENT_CODE.is_match(&self.codes)
    }

    /// Below status 500, only a code says so.
    pub fn say_busy(&self, status: u64) -> bool {
        BUSY_CODE.is_match(&self.codes) || (status >= 500 && (BUSY.is_match(&self.all) || RATE.is_match(&self.all)))
    }

    pub fn say_filtered(&self) -> bool {
        FILTER_CODE.is_match(&NO_FILTER.replace_all(&self.codes, "|"))
            || FILTER.is_match(&NO_FILTER.replace_all(&self.all, "|"))
    }

    pub fn say_unparsed_call(&self) -> bool {
        UNPARSED_CALL.is_match(&self.all)
    }

    pub fn say_bad_reasoning(&self) -> bool {
        BAD_REASONING.is_match(&self.all)
    }

    pub fn say_role_order(&self) -> bool {
        ROLE_ORDER.is_match(&self.all)
    }

    /// A mark also turns a message's text into a list.
    pub fn say_cache_mark(&self) -> bool {
        CACHE_MARK.is_match(&self.all)
    }

    pub fn say_no_route(&self) -> bool {
        NO_ROUTE.is_match(&self.all)
    }

    pub fn excess(&self, status: u64) -> Option<Excess> {
        let subjects = OTHER_THING.replace_all(&self.all, "|");
        let says = |sense: &Regex| sense.is_match(&subjects);
        // A rate limit speaks of tokens and limits too. It passes, unless this one request is over it.
        if says(&RATE) || (status == 429 && !says(&WINDOW)) {
            return (says(&TOO_LARGE) || self.asks_for_more_than_the_limit()).then_some(Excess::Other);
        }
        let names_window = says(&WINDOW) || WINDOW_CODE.is_match(&self.codes);
        if !names_window && (says(&PASSING) || self.say_busy(status)) {
            return None;
        }
        let is_accounts = ACCOUNT.is_match(&self.all) || (matches!(status, 401 | 403) && !names_window);
        let is_about_size = !says(&TIME) && (says(&CONVERSATION) || !says(&CAP));
        let overflows = WINDOW_CODE.is_match(&self.codes)
            || (is_about_size && (says(&OVERFLOW) || (says(&TOKEN_OVERFLOW) && !is_accounts)));
        let counts_bytes = (status == 413 || says(&BYTES)) && !says(&WINDOW) && !subjects.contains("token");
        if overflows && !(is_accounts || status == 402 || counts_bytes) {
            return Some(Excess::Window);
        }
        (overflows || status == 413 || (is_about_size && (says(&TOO_LARGE) || says(&OVERSIZE))))
            .then_some(Excess::Other)
    }

    fn asks_for_more_than_the_limit(&self) -> bool {
        let number = |name: &str| ASKED.captures(&self.all)?.name(name)?.as_str().parse::<u64>().ok();
        number("limit").is_some_and(|limit| number("asked") > Some(limit))
    }
}

/// `Bad maxTokens: too_long` becomes `bad max tokens | too long`.
fn plain(text: &str) -> String {
    let (mut out, mut last) = (String::new(), ' ');
    for (at, c) in text.char_indices() {
        let rest = &text[at + c.len_utf8()..];
        let precedes_number = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
        match c {
            _ if c.is_uppercase() && last.is_lowercase() => out.extend([' '].into_iter().chain(c.to_lowercase())),
            _ if c.is_alphanumeric() => out.extend(c.to_lowercase()),
            '<' if rest.starts_with('=') => out.push_str(" at most "),
            ',' if last.is_ascii_digit() && precedes_number(rest) => {}
            ':' if !precedes_number(rest.trim_start()) => out.push_str(" | "),
            '.' | ';' if rest.starts_with(char::is_whitespace) => out.push_str(" | "),
            _ => out.push(' '),
        }
        last = c;
    }
    out.split_whitespace().collect::<Vec<_>>().join(" ")
}
