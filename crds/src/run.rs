//! The AgentRun and its spec.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::{AgentRunStatus, ModelSpec, SandboxSpec};

/// The fields of the spec that may change after creation. All others define the work.
pub const MUTABLE_FIELDS: &[&str] = &["limits"];

/// The task, the model and the sandbox.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "agentrun.dev", version = "v1alpha1", kind = "AgentRun", namespaced, status = "AgentRunStatus")]
#[kube(shortname = "arun", derive = "PartialEq", derive = "Default")]
#[kube(doc = "One task, given to a language model together with a disposable computer.")]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#)]
#[kube(printcolumn = r#"{"name": "Steps", "type": "integer", "jsonPath": ".status.progress.steps"}"#)]
#[kube(printcolumn = r#"{"name": "Tokens", "type": "integer", "jsonPath": ".status.progress.totalTokens"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1}"#)]
pub struct AgentRunSpec {
    /// The task, in words.
    #[schemars(length(min = 1, max = 1_000_000))]
    pub prompt: String,
    /// The model that drives the run.
    pub model: ModelSpec,
    /// The sandbox. Its fields override the profile's, which override the chart's defaults.
    pub sandbox: Option<SandboxSpec>,
    /// When to stop. These may be changed while the run is going.
    pub limits: Option<Limits>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// The most replies from the model. The default is 100.
    #[schemars(range(min = 1, max = 100_000))]
    pub max_steps: Option<i32>,
    /// How long one command may take. The default is 120.
    #[schemars(range(min = 1, max = 86_400))]
    pub command_timeout_seconds: Option<i32>,
    /// How many times the sandbox may crash before the run fails. The default is 3. A pod that is deleted or
    /// evicted does not count.
    #[schemars(range(min = 1, max = 100))]
    pub max_attempts: Option<i32>,
}

impl Limits {
    pub fn max_steps(&self) -> u32 {
        self.max_steps.map_or(100, i32::unsigned_abs)
    }

    pub fn command_timeout_seconds(&self) -> u64 {
        self.command_timeout_seconds.map_or(120, i32::unsigned_abs).into()
    }

    pub fn max_attempts(&self) -> i32 {
        self.max_attempts.unwrap_or(3)
    }
}

impl AgentRun {
    pub fn limits(&self) -> Limits {
        self.spec.limits.clone().unwrap_or_default()
    }

    /// The status, which is empty until the controller has seen the run.
    pub fn state(&self) -> &AgentRunStatus {
        static UNSEEN: std::sync::LazyLock<AgentRunStatus> = std::sync::LazyLock::new(AgentRunStatus::default);
        self.status.as_ref().unwrap_or(&UNSEEN)
    }
}
