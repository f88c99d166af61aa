//! The NetworkPolicy that leaves a sandbox pod one destination. There is one to a namespace.

use std::collections::BTreeMap;

use agentrun_crds::labels;
use agentrun_service::config::{Gateway, RUNNER_PORT};
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::{Patch, PatchParams};

use crate::context::{Context, FIELD_MANAGER};

pub const NAME: &str = "agentrun-sandbox";

fn selecting(labels: BTreeMap<String, String>) -> Option<LabelSelector> {
    Some(LabelSelector { match_labels: Some(labels), match_expressions: None })
}

fn spec(gateway: &Gateway) -> NetworkPolicySpec {
    let to_gateway = NetworkPolicyPeer {
        namespace_selector: selecting([("kubernetes.io/metadata.name".into(), gateway.namespace.clone())].into()),
        pod_selector: selecting(gateway.pod_labels.clone()),
        ip_block: None,
    };
    let port = NetworkPolicyPort {
        protocol: Some("TCP".into()),
        port: Some(IntOrString::Int(RUNNER_PORT.into())),
        end_port: None,
    };
    NetworkPolicySpec {
        pod_selector: selecting([(labels::SANDBOX.into(), "true".into())].into()),
        policy_types: Some(vec!["Ingress".into(), "Egress".into()]),
        ingress: None,
        egress: Some(vec![NetworkPolicyEgressRule { to: Some(vec![to_gateway]), ports: Some(vec![port]) }]),
    }
}

/// Creates the policy, or puts it right. It has no owner, since it must outlive each run that relies on it.
pub async fn ensure(context: &Context, namespace: &str) -> kube::Result<()> {
    let api = context.api::<NetworkPolicy>(namespace);
    let wanted = spec(&context.config.gateway);
    if api.get_opt(NAME).await?.and_then(|policy| policy.spec).as_ref() == Some(&wanted) {
        return Ok(());
    }
    let policy = NetworkPolicy {
        metadata: ObjectMeta {
            name: Some(NAME.into()),
            labels: Some([(labels::MANAGED_BY.into(), labels::MANAGER.into())].into()),
            ..ObjectMeta::default()
        },
        // An empty list, unlike an absent one, also removes rules that someone else added.
        spec: Some(NetworkPolicySpec { ingress: Some(vec![]), ..wanted }),
    };
    api.patch(NAME, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(policy)).await.map(drop)
}
