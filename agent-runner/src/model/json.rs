//! JSON that borrows its text, since a long history is most of the runner's memory and is sent at every step.

use agentrun_protocol::message::Image;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

pub enum Json<'a> {
    /// A field with this value is left out.
    Absent,
    Bool(bool),
    Text(&'a str),
    Joined(&'a str, &'a str),
    DataUrl(&'a Image),
    Value(&'a Value),
    Raw(&'a RawValue),
    List(Vec<Json<'a>>),
    Object(Vec<(&'a str, Json<'a>)>),
}

macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {
        $crate::model::json::Json::Object(vec![$(($name, $value.into())),*])
    };
}
pub(super) use object;

impl<'a> Json<'a> {
    /// Adds a field to an object.
    pub fn set(&mut self, name: &'a str, value: impl Into<Json<'a>>) {
        if let Self::Object(fields) = self {
            fields.push((name, value.into()));
        }
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Absent => to.serialize_none(),
            Self::Bool(value) => value.serialize(to),
            Self::Text(text) => text.serialize(to),
            Self::Joined(first, second) => to.collect_str(&format_args!("{first}{second}")),
            Self::DataUrl(image) => to.collect_str(&format_args!("data:{};base64,{}", image.media_type, image.base64)),
            Self::Value(value) => value.serialize(to),
            Self::Raw(value) => value.serialize(to),
            Self::List(items) => items.serialize(to),
            Self::Object(fields) => to.collect_map(
                fields.iter().filter(|(_, value)| !matches!(value, Self::Absent)).map(|(name, value)| (name, value)),
            ),
        }
    }
}

impl<'a> From<&'a str> for Json<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a String> for Json<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a Value> for Json<'a> {
    fn from(value: &'a Value) -> Self {
        if value.is_null() { Self::Absent } else { Self::Value(value) }
    }
}

/// Providers refuse empty lists.
impl<'a> From<Vec<Json<'a>>> for Json<'a> {
    fn from(items: Vec<Json<'a>>) -> Self {
        if items.is_empty() { Self::Absent } else { Self::List(items) }
    }
}

impl<'a, T: Into<Json<'a>>> From<Option<T>> for Json<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}

/// A field that may be absent, null or of another type.
pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Text that comes as a string, or as a list of parts that each have some.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| items(value).iter().map(|part| string(&part["text"])).collect(), Into::into)
}

/// A call's arguments, which come as JSON text or, from some servers, as an object.
pub fn arguments(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        object => object.to_string(),
    }
}
