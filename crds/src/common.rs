//! Small types that several kinds use.

use kube::core::Rule;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

pub(crate) const OBJECT_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub(crate) const DATA_KEY: &str = r"^[-._a-zA-Z0-9]+$";

pub(crate) fn rule(rule: &str, message: &str) -> Rule {
    Rule::new(rule).message(message)
}

pub(crate) fn relative_path_rule() -> Rule {
    rule("!self.matches('^/|(^|/)[.][.](/|$)')", "must be a relative path with no .. in it")
}

pub(crate) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// An object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LocalRef {
    /// The object's name.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub name: String,
}

/// One value of a Secret in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub name: String,
    /// The key within the Secret.
    #[schemars(length(max = 253), pattern(DATA_KEY))]
    pub key: String,
}
