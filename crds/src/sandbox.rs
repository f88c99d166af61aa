//! The computer that a run gets.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::common::{OBJECT_NAME, rule};
use crate::{LocalRef, Quantity};

/// The sandbox. Its fields override the profile's, which override the chart's defaults.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SandboxSpec {
    /// A SandboxProfile to start from.
    pub profile_ref: Option<LocalRef>,
    #[serde(flatten)]
    pub settings: SandboxSettings,
}

/// Sandbox settings for the runs of one namespace to share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "agentrun.dev", version = "v1alpha1", kind = "SandboxProfile", namespaced)]
#[kube(doc = "Sandbox settings for the runs of one namespace to share.")]
#[kube(printcolumn = r#"{"name": "Image", "type": "string", "jsonPath": ".spec.image"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
pub struct SandboxProfileSpec {
    #[serde(flatten)]
    pub settings: SandboxSettings,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct SandboxSettings {
    /// Any image that has sh. Its entrypoint and user are not used. The default is the chart's sandbox image.
    #[schemars(length(max = 512), pattern(r"^[a-zA-Z0-9][-a-zA-Z0-9._/:@]*$"))]
    pub image: Option<String>,
    /// Secrets for pulling the image, in addition to those that the chart names.
    #[schemars(length(max = 16))]
    pub image_pull_secrets: Option<Vec<LocalRef>>,
    /// The RuntimeClass of the pod. The default is gvisor.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub runtime_class_name: Option<String>,
    /// What the sandbox's programs may use together. The default limits are 1Gi of memory and one CPU.
    pub resources: Option<Resources>,
    /// The most processes and threads that may exist at once. The default is 256.
    #[schemars(range(min = 16, max = 65536))]
    pub max_processes: Option<i32>,
    /// The size of /tmp, whose files count as memory. The default is 256Mi.
    pub tmp_size: Option<Quantity>,
    /// The volume that holds the run's files.
    pub workspace: Option<Workspace>,
    /// Environment variables, merged by name with the profile's. The model can read them: put no secret here.
    #[schemars(length(max = 128))]
    pub env: Option<Vec<EnvVar>>,
    /// Extra labels for the pod.
    #[schemars(extend("maxProperties" = 32))]
    #[x_kube(validation = rule(
        "self.all(key, !key.startsWith('agentrun.dev/'))",
        "labels under agentrun.dev/ are set by the operator",
    ))]
    pub pod_labels: Option<BTreeMap<String, String>>,
    /// Labels that the pod's node must have.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The pod's tolerations.
    #[schemars(length(max = 32))]
    pub tolerations: Option<Vec<Toleration>>,
    /// The pod's affinity rules.
    pub affinity: Option<Affinity>,
    /// The pod's PriorityClass.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub priority_class_name: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// Hard limits by resource name, as for a container.
    #[schemars(extend("maxProperties" = 16))]
    pub limits: Option<BTreeMap<String, Quantity>>,
    /// What the scheduler sets aside. A request above its limit is lowered to the limit.
    #[schemars(extend("maxProperties" = 16))]
    pub requests: Option<BTreeMap<String, Quantity>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct Workspace {
    /// The size of the PersistentVolumeClaim that is made for the run. The default is 1Gi.
    pub size: Option<Quantity>,
    /// The claim's StorageClass. The default is the chart's, or else the cluster's.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub storage_class_name: Option<String>,
    /// Where the volume is mounted, and where commands start. The default is /workspace.
    #[schemars(length(max = 256))]
    #[x_kube(validation = mount_path_rule())]
    pub path: Option<String>,
}

fn mount_path_rule() -> kube::core::Rule {
    rule(
        "self.matches('^(/[^/:.][^/:]*)+$') && !self.matches('^/(tmp|usr|etc|(proc|sys|dev|bin|lib)(/.*)?)$')",
        "must be an absolute path such as /workspace, with no trailing slash or part that starts with a dot, \
         and not /tmp or a system directory",
    )
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
pub struct EnvVar {
    /// The variable's name.
    #[schemars(length(max = 256), pattern(r"^[A-Za-z_][A-Za-z0-9_]*$"))]
    #[x_kube(validation = rule("!self.startsWith('AGENTRUN_')", "names that start with AGENTRUN_ are reserved"))]
    pub name: String,
    /// Its value, taken literally.
    #[schemars(length(max = 32768))]
    pub value: String,
}

impl SandboxSettings {
    pub fn workspace_path(&self) -> &str {
        self.workspace.as_ref().and_then(|workspace| workspace.path.as_deref()).unwrap_or("/workspace")
    }
}
