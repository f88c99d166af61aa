//! What the administrator allows runs to ask for.

use agentrun_crds::{Cause, Reason, Resolved};
use serde::Deserialize;

/// In every list, `*` stands for any run of characters.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Policy {
    /// Classes whose pods must prove that they run under gVisor.
    pub runtime_classes: Vec<String>,
    /// Classes that the administrator vouches for, such as Kata's, whose kernel is not checked.
    pub trusted_runtime_classes: Vec<String>,
    pub images: Vec<String>,
    pub model_hosts: Vec<String>,
    pub egress_hosts: Vec<String>,
    /// Ranges, in CIDR form, that egress may reach although they are private or loopback.
    pub private_networks: Vec<String>,
    /// Paths in a pod that admission may change, such as `spec.containers.*.image`.
    pub pod_mutations: Vec<String>,
    pub allow_root: bool,
    /// Whether a run goes on, with its Isolated condition false, when a check fails.
    pub allow_unverified: bool,
    pub kubelet_port: u16,
}

pub fn matches(pattern: &str, text: &str) -> bool {
    wildmatch::WildMatchPattern::<'*', '\0'>::new(pattern).matches(text)
}

pub fn any_matches(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, text))
}

impl Policy {
    pub fn must_be_gvisor(&self, runtime_class: &str) -> bool {
        !any_matches(&self.trusted_runtime_classes, runtime_class)
    }

    /// `default_image` is the chart's own, which needs no entry.
    pub fn check(&self, resolved: &Resolved, default_image: Option<&str>) -> Result<(), Cause> {
        let refuse = |what: String, value: &str| {
            let message =
                format!("{what} is not allowed here. An administrator can allow it in the chart's policy.{value}.");
            Err(Cause::new(Reason::NotAllowed, message))
        };
        let sandbox = &resolved.sandbox;
        let class = sandbox.runtime_class_name.as_deref().unwrap_or_default();
        if self.must_be_gvisor(class) && !any_matches(&self.runtime_classes, class) {
            return refuse(format!("RuntimeClass {class:?}"), "runtimeClasses");
        }
        let image = sandbox.image.as_deref().unwrap_or_default();
        if Some(image) != default_image && !any_matches(&self.images, image) {
            return refuse(format!("Image {image:?}"), "images");
        }
        if sandbox.is_root() && !self.allow_root {
            return refuse("sandbox.root".into(), "allowRoot");
        }
        // A run's own wildcard is compared as text, so it passes only under one that is at least as wide.
        if let Some(rule) = sandbox.egress_rules().iter().find(|rule| !any_matches(&self.egress_hosts, &rule.host)) {
            return refuse(format!("Egress to {:?}", rule.host), "egressHosts");
        }
        match resolved.endpoint.as_ref().map(|endpoint| host_of(&endpoint.base_url)) {
            Some(host) if !any_matches(&self.model_hosts, &host) => {
                refuse(format!("Model host {host:?}"), "modelHosts")
            }
            _ => Ok(()),
        }
    }
}

/// Parsed as the gateway's client will parse it, so that no spelling means one host here and another there.
fn host_of(url: &str) -> String {
    url::Url::parse(url).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_administrator_lists_is_allowed() {
        let list = |items: &[&str]| items.iter().map(|item| item.to_string()).collect();
        let policy = Policy {
            runtime_classes: list(&["gvisor"]),
            trusted_runtime_classes: list(&["kata-*"]),
            images: list(&["registry.example.com/team/*"]),
            model_hosts: list(&["*.llm"]),
            egress_hosts: list(&["*.example.org"]),
            ..Policy::default()
        };
        let egress = |host| json!({"egress": {"allow": [{"host": host}]}});
        let cases = [
            (json!({}), "http://vllm.llm:8000/v1", None),
            (json!({"runtimeClassName": "kata-qemu", "image": "registry.example.com/team/a:1"}), "http://a.llm", None),
            (egress("*.pkg.example.org"), "http://a.llm", None),
            (json!({"runtimeClassName": "runc"}), "http://a.llm", Some("runtimeClasses")),
            (json!({"image": "registry.example.com/other:1"}), "http://a.llm", Some("images")),
            (json!({"root": true}), "http://a.llm", Some("allowRoot")),
            (egress("*"), "http://a.llm", Some("egressHosts")),
            (egress("badexample.org"), "http://a.llm", Some("egressHosts")),
            (json!({}), r"http://elsewhere.example.com\.llm/", Some("modelHosts")),
        ];
        for (mut sandbox, url, refused) in cases {
            for (field, default) in [("runtimeClassName", "gvisor"), ("image", "default")] {
                sandbox.as_object_mut().unwrap().entry(field).or_insert(default.into());
            }
            let resolved = serde_json::from_value(json!({"sandbox": sandbox, "endpoint": {"baseUrl": url}})).unwrap();
            let found = policy.check(&resolved, Some("default")).err();
            let value = found.as_ref().and_then(|cause| cause.message.trim_end_matches('.').rsplit('.').next());
            assert_eq!(value, refused, "{sandbox} {url}");
        }
    }
}
