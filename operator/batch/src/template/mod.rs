//! Makes a run's spec from a batch's template and one item.
//!
//! In any string, `$(item.FIELD)` is replaced by that field, `$(item)` by the whole item as JSON and `$(sample)` by
//! the sample's number. `$$(` is a literal `$(`, and any other `$(…)` is left for the shell that it was meant for.
//! What was filled in is never read again, so an item's text is only ever text.

mod command;
mod expected;
mod interpreters;
mod question;
mod shell;
mod wrappers;
mod written;

use serde_json::Value;

pub use self::question::{check_items_differ, check_question, shows};
use crate::dataset::text_of;

/// Fields that the runner reads as templates of its own, and the placeholders that it fills in there.
const PROMPT_FIELDS: [&str; 2] = ["systemPrompt", "instancePrompt"];
const PROMPT_PLACEHOLDERS: [&str; 5] =
    ["{problem_statement}", "{inputs}", "{working_dir}", "{input_dir}", "{output_dir}"];

/// Why the template makes no run of an item.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// The spec to run. Beyond [`render`], it keeps an item's text from becoming code, and spreads a list of answers.
pub fn run_spec(template: &Value, item: &Value, sample: u32) -> Result<Value, Error> {
    let (mut spec, filling) = (render(template, item, sample)?, Filling { item, sample });
    for (field, pointer) in [("command", "/command"), ("score.command", "/score/command")] {
        if let (Some(Value::Array(words)), Some(Value::Array(filled))) =
            (template.pointer(pointer), spec.pointer_mut(pointer))
        {
            command::protect(field, words, filled, filling)?;
        }
    }
    expected::spread(template, &mut spec, filling)?;
    Ok(spec)
}

/// Every placeholder replaced by its text, for a person to read.
pub fn render(template: &Value, item: &Value, sample: u32) -> Result<Value, Error> {
    Filling { item, sample }.render("", template)
}

/// The template that renders as `value`.
pub fn literal(value: Value) -> Value {
    match value {
        Value::String(text) => text.replace("$(", "$$(").into(),
        Value::Array(all) => all.into_iter().map(literal).collect(),
        Value::Object(fields) => fields.into_iter().map(|(name, value)| (name, literal(value))).collect(),
        other => other,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Piece<'a> {
    Text(&'a str),
    Sample,
    /// A field, or else the whole item.
    Item(Option<&'a str>),
}

fn pieces(mut rest: &str) -> Vec<Piece<'_>> {
    let mut all = Vec::new();
    while let Some((before, after)) = rest.split_once("$(") {
        let escaped = before.ends_with('$');
        let (piece, next) = match after.split_once(')').filter(|_| !escaped) {
            Some(("sample", next)) => (Piece::Sample, next),
            Some(("item", next)) => (Piece::Item(None), next),
            Some((name, next)) if name.starts_with("item.") => (Piece::Item(name.strip_prefix("item.")), next),
            _ => (Piece::Text(if escaped { "(" } else { "$(" }), after),
        };
        all.extend([Piece::Text(before), piece]);
        rest = next;
    }
    all.push(Piece::Text(rest));
    all
}

/// The field, if `text` is one placeholder of a field and otherwise white space.
fn sole_field(text: &str) -> Option<&str> {
    match pieces(text.trim())[..] {
        [Piece::Text(""), Piece::Item(name), Piece::Text("")] => name,
        _ => None,
    }
}

#[derive(Clone, Copy)]
struct Filling<'a> {
    item: &'a Value,
    sample: u32,
}

impl<'a> Filling<'a> {
    fn render(self, name: &str, template: &Value) -> Result<Value, Error> {
        Ok(match template {
            Value::String(text) => self.fill(text, PROMPT_FIELDS.contains(&name))?.into(),
            Value::Array(all) => all.iter().map(|one| self.render("", one)).collect::<Result<_, _>>()?,
            Value::Object(fields) => {
                let rendered = fields.iter().map(|(name, value)| Ok((name.clone(), self.render(name, value)?)));
                Value::Object(rendered.collect::<Result<_, _>>()?)
            }
            other => other.clone(),
        })
    }

    fn fill(self, text: &str, is_prompt: bool) -> Result<String, Error> {
        let literal = |text: String, placeholder: &&str| text.replace(placeholder, &format!("{{{placeholder}}}"));
        let filled = |piece| match piece {
            Piece::Item(_) if is_prompt => Ok(PROMPT_PLACEHOLDERS.iter().fold(self.text(piece)?, literal)),
            _ => self.text(piece),
        };
        pieces(text).into_iter().map(filled).collect()
    }

    fn text(self, piece: Piece) -> Result<String, Error> {
        Ok(match piece {
            Piece::Text(text) => text.into(),
            Piece::Sample => self.sample.to_string(),
            Piece::Item(None) => text_of(self.item),
            Piece::Item(Some(name)) => text_of(self.field(name)?),
        })
    }

    /// A field's name may itself hold dots; failing that, they lead into objects and lists. Null counts as missing.
    fn field(self, name: &str) -> Result<&'a Value, Error> {
        let step = |value: &'a Value, part: &str| match value {
            Value::Array(all) => all.get(part.parse::<usize>().ok()?),
            _ => value.get(part),
        };
        let found = self.item.get(name).or_else(|| name.split('.').try_fold(self.item, step));
        found.filter(|value| !value.is_null()).ok_or_else(|| {
            let reached = name.split('.').scan(self.item, |value, part| step(value, part).inspect(|it| *value = it));
            let advice = match reached.last() {
                Some(Value::Array(all)) => format!("that list's length is {}, and its first place is 0", all.len()),
                _ => self.inventory(),
            };
            Error(format!("it has no field {name:?}, which the template uses; {advice}"))
        })
    }

    fn inventory(self) -> String {
        let present = || self.item.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let names: Vec<_> = present().take(20).map(|(name, _)| name).collect();
        match present().find(|(_, value)| value[0].is_object()) {
            _ if names.is_empty() => "it has no fields at all, as when the batch has no dataset".into(),
            Some((list, _)) => format!("its fields are {names:?}. If {list:?} lists the items, save that list alone"),
            None => format!("its fields are {names:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn references_are_replaced_and_all_else_is_kept() {
        let item = json!({"q": "6*7", "n": 42, "a.b": "dotted", "deep": {"x": [1]}, "two words": "w"});
        let cases = [
            ("$(item.q) = $(item.n), try $(sample)", "6*7 = 42, try 3"),
            ("$(item.a.b) $(item.deep.x) $(item.two words)", "dotted [1] w"),
            ("$$(item.q) $(date) $(echo $(item.q)) $$ $(", "$(item.q) $(date) $(echo 6*7) $$ $("),
        ];
        for (template, expected) in cases {
            assert_eq!(render(&json!({"a": [template]}), &item, 3).unwrap(), json!({"a": [expected]}));
        }
        assert!(render(&json!("$(item.nope)"), &item, 0).unwrap_err().to_string().contains(r#"no field "nope""#));
    }

    #[test]
    fn a_number_leads_into_a_list_at_any_depth() {
        let item = json!({"choices": ["red", "blue"], "turns": [{"parts": [[1, 2]]}], "named": {"0": "zero"}});
        let filled = render(&json!("$(item.choices.1) $(item.turns.0.parts.0.1) $(item.named.0)"), &item, 0);
        assert_eq!(filled.unwrap(), "blue 2 zero");
        for (name, cause) in [("choices.2", "length is 2"), ("choices.-1", "length is 2"), ("q", r#"If "turns" lists"#)]
        {
            let error = render(&json!(format!("$(item.{name})")), &item, 0).unwrap_err().0;
            assert!(error.contains(&format!("no field {name:?}")) && error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_whole_number_has_no_point_however_it_was_stored() {
        let item = json!({"a": 27.0, "b": -0.0, "c": 1e20, "d": 2.5, "e": "27.0", "f": [1.0, {"g": 1e16}, 0.5]});
        let filled = render(&json!("$(item.a) $(item.b) $(item.c) $(item.d) $(item.e) $(item.f)"), &item, 0);
        assert_eq!(filled.unwrap(), r#"27 0 100000000000000000000 2.5 27.0 [1,{"g":10000000000000000},0.5]"#);
    }

    #[test]
    fn an_item_cannot_use_the_runners_placeholders() {
        let template = json!({"prompt": "$(item.q)", "instancePrompt": "{input_dir} $(item.q)"});
        let rendered = render(&template, &json!({"q": "{output_dir}"}), 0).unwrap();
        assert_eq!(rendered, json!({"prompt": "{output_dir}", "instancePrompt": "{input_dir} {{output_dir}}"}));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_items_text_comes_through_unchanged(text in r"(\$|\(|\)|item\.q|\$\(sample\)|é){0,12}") {
            let rendered = render(&json!("$(item.q)$(item.q)"), &json!({"q": text}), 0).unwrap();
            prop_assert_eq!(rendered, json!(text.repeat(2)));
        }
    }
}
