//! The letters that stand together at one place in a reply, such as `(B)`, `A and C` or `A or C`.

use std::collections::BTreeSet;

use super::words::Cursor;

pub type Letters = BTreeSet<char>;

pub const SENTENCE_END: &str = ". ! ? \n";
pub const REJECTION: &str = "not isn't aren't doesn't don't can't cannot wrong incorrect false fails fail";
/// Words that can follow an option's letter, but not an article or a pronoun.
const AFTER_A_LETTER: &str = "because since as is are and or which but seems";
const AFTER_A_CAPITAL: &str = "not based according due";
/// After these, "the answer is A" has no article, though "A given line" has.
const NO_NOUN: &str = "given in on at by for from with per under here so if when assuming considering after the this";

pub struct Group<'a> {
    /// Empty for a hedge, which chooses nothing.
    pub letters: Letters,
    /// Whether the letter may well be part of something else, as in `E. coli`, `B cells` or `E = mc^2`.
    pub doubtful: bool,
    /// Whether it is marked as in a list of options: `B)` or `B.`, and then the option's text.
    pub labelled: bool,
    pub after: Cursor<'a>,
}

pub fn group(place: Cursor) -> Option<Group> {
    let first = single(place)?;
    let (mut letters, mut last, mut hedged) = (first.letters.clone(), None::<Group>, false);
    // There are no more letters than this.
    for _ in 0..26 {
        let after = last.as_ref().unwrap_or(&first).after;
        let after = past_text(after).filter(|joint| joint.is(", ; / & and or")).unwrap_or(after);
        let line = after.is("\n").then(|| after.past("\n - (")).filter(|line| line.next().past(") }").is("\n"));
        let joints = ", ; / & ( and or as well maybe perhaps possibly also option choice \\boxed";
        let next = line.unwrap_or(after.past(joints));
        let Some(another) = single(next) else { break };
        let mut between = after.until("\n").take_while(|word| word.at < next.at);
        let is_hedge = between.clone().any(|word| word.is("or maybe perhaps possibly"));
        // In "D (A and B)" and "D. A and B" the other letters are the option's text.
        let is_text = line.is_none()
            && between.all(|word| word.is("("))
            && (after.is("(") != after.before().is(") . :") || next.word().text.starts_with(char::is_lowercase));
        if is_text || begins_text(next, &another) {
            break;
        }
        hedged |= is_hedge;
        letters.extend(&another.letters);
        last = Some(another);
    }
    // In "B, C and D are wrong" the later letters begin a clause of their own.
    let ends_list = |last: &Group| {
        let verb = past_text(last.after).unwrap_or(last.after);
        let is_praised = verb.is("are") && verb.next().past("both all the").is("correct right true answers best");
        let has_clause =
            verb.is("is are seems") || (verb.at > last.after.at && verb.is_word() && !verb.is(AFTER_A_LETTER));
        hedged || is_praised || (!last.doubtful && !has_clause)
    };
    Some(match last.filter(ends_list) {
        Some(last) => Group { letters: if hedged { Letters::new() } else { letters }, doubtful: false, ..last },
        None => with_labels(first),
    })
}

/// The place after an option's text in "A (Paris)", or in "A - Paris or C - Rome".
fn past_text(after: Cursor) -> Option<Cursor> {
    if after.is("-") {
        let is_joint = |word: &Cursor| word.is("or") && single(word.next()).is_some_and(|it| it.after.is("-"));
        return after.until(SENTENCE_END).find(is_joint);
    }
    let inside = after.is("(").then(|| after.next())?;
    let is_letter =
        single(inside.past("or and maybe perhaps possibly also")).is_some_and(|it| it.after.before().is(")"));
    let close = inside.until(") \n").last()?.next();
    (close.is(")") && !is_letter).then(|| close.next())
}

/// Whether a letter is the start of an option's text, as in "I and II only" and "(R)-2-butanol".
fn begins_text(place: Cursor, letter: &Group) -> bool {
    let dash = letter.after.past(", R S E Z )");
    (place.is("I V") && letter.after.past(", & and or").is("II III IV only"))
        || (dash.is("-") && dash.before().is(")") && !dash.word().spaced && !dash.next().word().spaced)
}

/// Adds the other options of "A) Paris and C) Rome", or of one such on each line.
fn with_labels(mut group: Group) -> Group {
    let (mark, mut text) = (group.after.before().word().text, group.after);
    while group.labelled && !group.letters.is_empty() {
        let is_prose = |word: Cursor| word.is(REJECTION) || word.is("because since while whereas both neither than");
        let mut words = text.next().until(". ! ?").take_while(|word| !is_prose(*word) && !word.before().is("\n"));
        let found = words.find_map(|joint| {
            let other = single(joint.is(", ; and or \n").then(|| joint.next().past("and or ("))?)?;
            let is_alike = other.labelled && other.after.before().word().text == mark;
            let is_rejected = other.after.until(SENTENCE_END).any(is_prose);
            (is_alike && !is_rejected).then(|| (joint.is("or") || joint.next().is("or"), other))
        });
        match found {
            Some((true, _)) => group.letters.clear(),
            Some((false, other)) if !other.letters.is_subset(&group.letters) => {
                group.letters.extend(other.letters);
                text = other.after;
            }
            _ => break,
        }
    }
    group
}

/// One letter, or several that are run together, as in `ACD`.
fn single(place: Cursor) -> Option<Group> {
    let text = place.word().text;
    let (bytes, is_ordered) = (text.as_bytes(), text.as_bytes().is_sorted_by(|a, b| a < b));
    let last = if is_ordered { b'H' } else { b'E' };
    let is_run = bytes.len() <= 8
        && bytes.iter().enumerate().all(|(at, c)| (b'A'..=last).contains(c) && !bytes[..at].contains(c));
    if !(is_run || (text.len() == 1 && text.starts_with(|c: char| c.is_ascii_alphabetic()))) {
        return None;
    }
    let (next, after) = (place.next(), place.next().past(") }"));
    let touches = |word: Cursor| !word.word().spaced;
    let is_joined =
        touches(next) && (next.is("^ ( +") || (next.is("- .") && touches(next.next()) && next.next().is_word()));
    // N/A, or a unit.
    let is_ratio = (text == "N" && next.is("/")) || (place.before().is("/") && place.before().before().is("N"));
    if is_joined
        || is_ratio
        || (touches(place) && place.before().is(". ^ -") && place.before().before().word().text.len() == 1)
    {
        return None;
    }
    let is_closed = after.at > next.at;
    let is_lower = |word: Cursor| word.word().text.starts_with(char::is_lowercase);
    let ends = is_closed || next.is(AFTER_A_LETTER) || (!is_lower(place) && next.is(AFTER_A_CAPITAL));
    let runs_on = !ends && (is_lower(next) || next.is("= < > + ^"));
    let is_english = match text {
        "A" => runs_on && !(place.before().is("is be option choice") && next.is(NO_NOUN)),
        "I" => runs_on,
        "a" | "i" => runs_on || (!is_closed && (next.is("(") || (next.is_word() && !next.is(AFTER_A_LETTER)))),
        _ => is_lower(place) && runs_on,
    };
    if is_english {
        return None;
    }
    let is_name = next.is(".") && is_lower(next.next());
    let is_variable = is_lower(place) && text > "j";
    let labelled = (after.before().is(")") || after.is(". :")) && !after.past(". :").is("\n");
    Some(Group {
        letters: text.to_ascii_uppercase().chars().collect(),
        doubtful: !is_ordered || runs_on || is_name || is_variable || after.is("="),
        labelled,
        after: if labelled { after.past(". :") } else { after },
    })
}
