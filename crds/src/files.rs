//! Files that a run is given.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::LocalRef;
use crate::common::{DATA_KEY, OBJECT_NAME, relative_path_rule, rule};

/// A file or a folder, from exactly one source.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = rule(
    "[has(self.text), has(self.base64), has(self.configMap), has(self.upload), has(self.fromRun)].exists_one(set, set)",
    "set exactly one of text, base64, configMap, upload and fromRun",
))]
#[x_kube(validation = rule(
    "!(has(self.text) || has(self.base64)) || (has(self.path) && self.path != '.' && !self.path.endsWith('/') && !self.path.endsWith('/.'))",
    "text and base64 need a path that names a file",
))]
pub struct Input {
    /// Where it goes, as a relative path: the file's name if the source is one file, and otherwise the folder
    /// that receives the source's files. By default they go straight into the input or skills directory.
    #[schemars(length(min = 1, max = 1024))]
    #[x_kube(validation = relative_path_rule())]
    pub path: Option<String>,
    /// One file, as text.
    pub text: Option<String>,
    /// One file, as base64.
    #[schemars(pattern(r"^\s*(([A-Za-z0-9+/]\s*){4})*(([A-Za-z0-9+/]\s*){2}=\s*=|([A-Za-z0-9+/]\s*){3}=)?\s*$"))]
    pub base64: Option<String>,
    /// Files from a ConfigMap.
    pub config_map: Option<ConfigMapSource>,
    /// Files from your machine. The run waits until `kubectl agentrun upload` has sent them.
    pub upload: Option<Upload>,
    /// The outputs of another run. This run waits for that one, and fails if it fails.
    pub from_run: Option<LocalRef>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = rule("!(has(self.key) && has(self.items))", "set at most one of key and items"))]
pub struct ConfigMapSource {
    /// The ConfigMap's name. Unless key or items is set, each of its keys becomes a file.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub name: String,
    /// The one key to take, as a single file.
    #[schemars(length(max = 253), pattern(DATA_KEY))]
    pub key: Option<String>,
    /// The keys to take, each with a path of its own.
    #[schemars(length(min = 1, max = 64))]
    pub items: Option<Vec<KeyToPath>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyToPath {
    /// A key of the ConfigMap.
    #[schemars(length(max = 253), pattern(DATA_KEY))]
    pub key: String,
    /// The file's relative path, such as scripts/run.py.
    #[schemars(length(max = 256), pattern(r"^(\.?[^/.][^/]*/)*\.?[^/.][^/]*$"))]
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Upload {
    /// The archive's SHA-256, which `kubectl agentrun upload --digest` prints. Runs in one namespace that name
    /// the same digest share one upload.
    #[schemars(pattern(r"^[0-9a-f]{64}$"))]
    pub sha256: String,
}
