//! Changing the installed release's values, which every test shares.

use std::process::Stdio;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{connect, within};

pub const OPERATOR_NAMESPACE: &str = "agentrun-system";
const RELEASE: &str = "agentrun";
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/agentrun");

/// The values that the release was given, without the chart's defaults.
pub async fn values() -> Value {
    serde_json::from_slice(&helm(&["get", "values", RELEASE, "--output=json"], "").await).unwrap()
}

/// Replaces the release's values, and returns when no pod with the old ones is left.
pub async fn install(values: &Value) {
    let upgrade = ["upgrade", RELEASE, CHART, "--reset-values", "--values=-", "--force-conflicts", "--history-max=3"];
    helm(&[&upgrade[..], &["--wait"]].concat(), &values.to_string()).await;
    let pods = Api::<Pod>::namespaced(connect().await, OPERATOR_NAMESPACE);
    for pod in pods.list(&Default::default()).await.unwrap() {
        if let (Some(name), Some(uid), Some(_)) = (pod.metadata.name, pod.metadata.uid, pod.metadata.deletion_timestamp)
        {
            let gone = kube::runtime::wait::conditions::is_deleted(&uid);
            within("an old pod to go", kube::runtime::wait::await_condition(pods.clone(), &name, gone)).await.unwrap();
        }
    }
}

pub async fn helm(arguments: &[&str], input: &str) -> Vec<u8> {
    let mut command = Command::new("helm");
    command.args(["--namespace", OPERATOR_NAMESPACE]).args(arguments).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("can't run helm; eval \"$(make -s env)\" puts it on PATH");
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = within("helm", child.wait_with_output()).await.unwrap();
    assert!(output.status.success(), "helm {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
