//! What code in a sandbox can't do. Each check aims only at the test's own objects.

use std::pin::pin;

use agentrun_crds::labels;
use agentrun_e2e::script::submit;
use agentrun_e2e::server::{GREETING, PORT};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::api::{WatchEvent, WatchParams};
use serde_json::json;

use crate::harness::{KEY, SECRET, assert_contains, setting, test, within};

#[tokio::test]
async fn a_server_that_an_ordinary_pod_reaches_is_closed_to_the_sandbox() {
    test(async |t| {
        let [pod, service] = t.model_addresses().await;
        let name = format!("model.{}.svc:{PORT}", t.namespace);
        let fetch = |address: &String| format!("timeout 3 wget -qO- http://{address}/healthz || echo unreachable");
        let commands = [&pod, &service, &name].map(fetch);

        // The Service's rules may come a moment after its pod.
        let settle =
            format!("until timeout 3 wget -qO /dev/null http://{name}/healthz 2>/dev/null; do sleep 0.2; done");
        let control = t.in_ordinary_pod(&format!("{settle}; {}", commands.join("; ")), None).await;
        assert_eq!(control, GREETING.repeat(3));

        let outputs = t.in_sandbox("closed", json!({}), commands.each_ref().map(String::as_str)).await;
        for output in &outputs {
            assert_contains(output, "unreachable");
            assert!(!output.contains(GREETING), "{output}");
        }
        assert_contains(&outputs[2], "bad address");
    })
    .await;
}

const SPAWN_TOO_MANY: &str = r#"python3 -c '
import subprocess
children = []
try:
    for _ in range(64):
        children.append(subprocess.Popen(["sleep", "60"]))
except BlockingIOError:
    print("refused" if 8 < len(children) < 32 else len(children))
for child in children:
    child.kill()
    child.wait()
'"#;

#[tokio::test]
async fn from_inside_the_sandbox_is_gvisor_with_limits_and_no_credentials() {
    test(async |t| {
        // The bracket keeps the pattern from finding itself.
        let search = |text: &str| {
            let pattern = format!("[{}]{}", &text[..1], &text[1..]);
            let places = "/proc/[0-9]*/environ /proc/[0-9]*/cmdline /.agentrun /etc /run /tmp /workspace";
            format!("grep -rqsa -D skip '{pattern}' {places} && echo present || echo absent")
        };
        let checks = [
            ("dmesg", "Starting gVisor"),
            ("echo uid=$(id -u).", "uid=1000."),
            ("grep CapEff /proc/self/status", "0000000000000000"),
            // Anyone may write to /var/tmp, so only the mount can refuse.
            ("touch /var/tmp/file", "Read-only file system"),
            ("touch /.agentrun/file", "Read-only file system"),
            ("head -c 4M /dev/zero >/tmp/small && echo fits", "fits"),
            ("head -c 16M /dev/zero >/tmp/big; rm /tmp/big /tmp/small", "No space left"),
            (SPAWN_TOO_MANY, "refused"),
            ("echo tokens=$(find /run /var/run/ /.agentrun -name token 2>/dev/null | wc -l).", "tokens=0."),
            ("echo links=$(env | grep -c ^MODEL_).", "links=0."),
            (&search("planted-marker"), "present"),
            (&search(KEY), "absent"),
        ];
        let sandbox = json!({
            "image": setting("AGENTRUN_SANDBOX_IMAGE"),
            "tmpSize": "8Mi",
            "maxProcesses": 32,
            "env": [{"name": "CONTROL", "value": "planted-marker"}],
        });
        let outputs = t.in_sandbox("inside", sandbox, checks.map(|(command, _)| command)).await;
        let failed = checks.iter().zip(&outputs).filter(|((_, expected), output)| !output.contains(expected));
        let failed: Vec<_> = failed.collect();
        assert!(failed.is_empty(), "{failed:#?}");
    })
    .await;
}

#[tokio::test]
async fn the_pod_is_locked_down_and_comes_after_its_policy() {
    test(async |t| {
        let pods = t.api::<Pod>();
        let before = pods.list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
        let changes = pods.watch(&WatchParams::default().labels(labels::RUN_UID), &before).await.unwrap();
        t.scripted("held", [submit("done").held()], json!({})).await;
        let first = within("the pod", pin!(changes).try_next()).await.unwrap();
        let Some(WatchEvent::Added(pod)) = first else { panic!("expected the pod's creation, not {first:?}") };

        // Timestamps are too coarse. Both kinds are in one etcd, whose revision is their resourceVersion.
        let policy = t.api::<NetworkPolicy>().get("agentrun-sandbox").await.unwrap();
        let revision = |version: Option<String>| version.unwrap().parse::<u64>().unwrap();
        assert!(revision(policy.resource_version()) < revision(pod.resource_version()));

        let spec = json!(pod.spec);
        assert_eq!(spec["runtimeClassName"], "gvisor");
        assert_eq!(spec["automountServiceAccountToken"], false);
        assert_eq!(spec["dnsPolicy"], "None");
        for container in spec["containers"].as_array().unwrap() {
            let limits = &container["resources"]["limits"];
            assert!(limits["memory"].is_string() && limits["cpu"].is_string(), "{container}");
            assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
        }
        let whole = json!(pod).to_string();
        assert!(!whole.contains(KEY) && !whole.contains(SECRET), "{whole}");

        t.requests("held", 1).await;
        t.release("held", 0).await;
        assert_eq!(t.answer("held").await, "done");
    })
    .await;
}
