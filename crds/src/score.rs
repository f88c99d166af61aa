//! How a run's work is scored.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::Decimal;

/// The agent's pod is never told any of this.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    /// How the answer is judged.
    pub method: ScoreMethod,
    /// The right answer.
    #[schemars(length(max = 200_000))]
    pub expected: Option<String>,
    /// The least score, from 0 to 1, that makes the Passed condition true. The default is 1.
    pub pass_threshold: Option<Decimal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ScoreMethod {
    Exact,
}
