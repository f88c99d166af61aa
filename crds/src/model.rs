//! Which model to call, and where.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::common::rule;
use crate::{Decimal, LocalRef, SecretKeyRef};

fn base_url_rule() -> kube::core::Rule {
    rule(
        "self.matches('^https?://[^/?#@ ]+([/?][^# ]*)?$') && isURL(self)",
        "must be an http or https URL with no user or password, such as http://vllm.llm:8000/v1",
    )
}

/// The model that drives the run.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = rule("has(self.baseUrl) != has(self.endpointRef)", "set exactly one of baseUrl and endpointRef"))]
#[x_kube(validation = rule(
    "!has(self.endpointRef) || !(has(self.protocol) || has(self.apiKeySecretRef))",
    "with endpointRef, protocol and apiKeySecretRef belong in the ModelEndpoint",
))]
pub struct ModelSpec {
    /// The model's name, as its provider spells it.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// The wire format that the server speaks. The default is OpenAIChat.
    pub protocol: Option<Protocol>,
    /// The server's URL as the gateway reaches it, up to and including any version, such as /v1.
    #[schemars(length(max = 2048))]
    #[x_kube(validation = base_url_rule())]
    pub base_url: Option<String>,
    /// The provider's key. The gateway reads it; it never enters the pod.
    pub api_key_secret_ref: Option<SecretKeyRef>,
    /// A ModelEndpoint, in place of protocol, baseUrl and apiKeySecretRef.
    pub endpoint_ref: Option<LocalRef>,
    /// The sampling temperature. By default none is sent.
    pub temperature: Option<Decimal>,
    /// The most tokens that one reply may have.
    #[schemars(range(min = 1))]
    pub max_output_tokens: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Protocol {
    #[default]
    OpenAIChat,
}

/// A model server and its key, for the runs of one namespace to share.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "agentrun.dev", version = "v1alpha1", kind = "ModelEndpoint", namespaced)]
#[kube(doc = "A model server and its key, for the runs of one namespace to share.")]
#[kube(printcolumn = r#"{"name": "URL", "type": "string", "jsonPath": ".spec.baseUrl"}"#)]
#[kube(printcolumn = r#"{"name": "Protocol", "type": "string", "jsonPath": ".spec.protocol"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
pub struct ModelEndpointSpec {
    /// The wire format that the server speaks. The default is OpenAIChat.
    pub protocol: Option<Protocol>,
    /// The server's URL as the gateway reaches it, up to and including any version, such as /v1.
    #[schemars(length(max = 2048))]
    #[x_kube(validation = base_url_rule())]
    pub base_url: String,
    /// The provider's key. The gateway reads it; it never enters the pod.
    pub api_key_secret_ref: Option<SecretKeyRef>,
}
