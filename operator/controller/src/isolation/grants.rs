//! NetworkPolicies add up, so any other policy that gives a sandbox pod egress undoes ours.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::network_policy;

pub fn check<'a>(
    policies: impl IntoIterator<Item = &'a NetworkPolicy>,
    labels: &BTreeMap<String, String>,
) -> Option<String> {
    let others = policies.into_iter().filter(|policy| policy.name_any() != network_policy::NAME);
    let name = others.filter(|policy| grants_egress(policy, labels)).map(ResourceExt::name_any).min()?;
    Some(format!(
        "NetworkPolicy {name:?} gives sandbox pods egress. Leave them out of its podSelector with the expression \
         {{key: agentrun.dev/sandbox, operator: DoesNotExist}}, or use another namespace."
    ))
}

fn grants_egress(policy: &NetworkPolicy, labels: &BTreeMap<String, String>) -> bool {
    let Some(spec) = &policy.spec else { return false };
    let applies = spec.policy_types.iter().flatten().any(|kind| kind == "Egress");
    // A selector that can't be understood is taken to match.
    let selects = Selector::try_from(spec.pod_selector.clone().unwrap_or_default()).map_or(true, |s| s.matches(labels));
    applies && selects && spec.egress.as_ref().is_some_and(|rules| !rules.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_policy_that_selects_the_pod_and_allows_something_out_is_a_finding() {
        let labels = [("agentrun.dev/sandbox".into(), "true".into()), ("team".into(), "a".into())].into();
        let dns = json!([{"ports": [{"port": 53}]}]);
        let excluded = json!({"matchExpressions": [{"key": "agentrun.dev/sandbox", "operator": "DoesNotExist"}]});
        let cases = [
            (json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": dns}), true),
            (json!({"podSelector": {"matchLabels": {"team": "a"}}, "policyTypes": ["Egress"], "egress": [{}]}), true),
            (json!({"podSelector": excluded, "policyTypes": ["Egress"], "egress": dns}), false),
            (json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}), false),
            (json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{}], "egress": dns}), false),
        ];
        for (spec, found) in cases {
            let policy = serde_json::from_value(json!({"metadata": {"name": "other"}, "spec": spec})).unwrap();
            assert_eq!(check([&policy], &labels).is_some_and(|finding| finding.contains("\"other\"")), found, "{spec}");
        }
    }
}
