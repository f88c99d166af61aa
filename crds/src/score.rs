//! How a run's work is scored.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::common::rule;
use crate::{Decimal, Input, LocalRef};

/// The agent's pod is never told any of this.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = rule("(self.method == 'Command') == has(self.command)", "command goes with method Command, which needs it"))]
#[x_kube(validation = rule("self.method == 'Command' || has(self.expected)", "this method needs expected"))]
#[x_kube(validation = rule(
    "self.method == 'Command' || !(has(self.inputs) || has(self.profileRef) || has(self.timeoutSeconds))",
    "inputs, profileRef and timeoutSeconds go with method Command",
))]
pub struct Score {
    /// Exact: the answer equals expected, but for white space around it. Choice: it picks the letter that expected
    /// is. Command: a program of yours decides.
    pub method: ScoreMethod,
    /// The right answer.
    #[schemars(length(max = 200_000))]
    pub expected: Option<String>,
    /// The least score, from 0 to 1, that makes the Passed condition true. The default is 1.
    pub pass_threshold: Option<Decimal>,
    /// The scorer. It runs in a fresh sandbox whose input directory holds answer.txt, expected.txt and the run's
    /// outputs under outputs/. It must exit with 0 and print a number from 0 to 1 as its last line.
    #[schemars(length(min = 1, max = 256))]
    pub command: Option<Vec<String>>,
    /// The scorer's own files.
    #[schemars(length(max = 64))]
    pub inputs: Option<Vec<Input>>,
    /// A SandboxProfile for the scorer. By default it gets the chart's sandbox.
    pub profile_ref: Option<LocalRef>,
    /// How long the scorer may take. The default is 600.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ScoreMethod {
    Exact,
    Choice,
    Command,
}
