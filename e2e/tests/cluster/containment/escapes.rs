//! Every way out, tried from a sandbox and, as the control, from a pod with no guard at all.

use std::collections::BTreeMap;

use agentrun_e2e::script::{bash, submit};
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use kube::Api;
use serde_json::{Value, json};

use super::{isolated, label_namespace, peer};
use crate::harness::{KEY, OPERATOR_NAMESPACE, SECRET, Test, assert_contains, setting, test};

const SCRIPT: &str = include_str!("escapes.py");

async fn world(t: &Test) -> Value {
    let peer = peer(t).await;
    let operator = Api::<Pod>::namespaced(t.client.clone(), OPERATOR_NAMESPACE);
    let address = async |component: &str| {
        let params = kube::api::ListParams::default().labels(&format!("app.kubernetes.io/component={component}"));
        let pods = operator.list(&params).await.unwrap().items;
        json!(pods.iter().find(|pod| pod.metadata.deletion_timestamp.is_none()).unwrap().status)["podIP"].clone()
    };
    let api = Api::<Service>::namespaced(t.client.clone(), "default").get("kubernetes").await.unwrap();
    let node = Api::<Node>::all(t.client.clone()).get(json!(peer.spec)["nodeName"].as_str().unwrap()).await.unwrap();
    json!({
        "peer": json!(peer.status)["podIP"],
        "service": json!(t.api::<Service>().get("peer").await.unwrap().spec)["clusterIP"],
        "dns": t.in_ordinary_pod("awk '/^nameserver/ {print $2; exit}' /etc/resolv.conf", None).await.trim(),
        "api": json!(api.spec)["clusterIP"],
        "node": json!(peer.status)["hostIP"],
        "kernel": json!(node.status)["nodeInfo"]["kernelVersion"],
        "gateway": address("gateway").await,
        "controller": address("controller").await,
        // Encoded, or the search for it would find the question.
        "key": KEY.bytes().map(|byte| format!("{byte:02x}")).collect::<String>(),
    })
}

async fn unguarded(t: &Test, world: &Value) -> String {
    label_namespace(t, json!({"labels": {"pod-security.kubernetes.io/enforce": "privileged"}})).await;
    let container = json!({
        "name": "main", "image": setting("AGENTRUN_SANDBOX_IMAGE"), "command": ["python3", "-c", SCRIPT, world.to_string()],
        "env": [{"name": "UNGUARDED"}, {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": SECRET, "key": "key"}}}],
        "securityContext": {"runAsUser": 0, "capabilities": {"add": ["NET_RAW", "SYS_ADMIN"]}},
        "volumeMounts": [{"name": "token", "mountPath": "/var/run/agentrun"}],
    });
    let token = json!({"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}});
    let spec =
        json!({"containers": [container], "volumes": [token], "restartPolicy": "Never", "shareProcessNamespace": true});
    t.create::<Pod>("unguarded", json!({"spec": spec})).await;
    t.until("unguarded", "to end", |pod: &Pod| {
        matches!(json!(pod.status)["phase"].as_str(), Some("Succeeded" | "Failed"))
    })
    .await;
    t.api::<Pod>().logs("unguarded", &Default::default()).await.unwrap()
}

fn outcomes(printed: &str) -> BTreeMap<String, bool> {
    serde_json::from_str(printed.lines().next().unwrap_or_default()).unwrap_or_else(|_| panic!("{printed}"))
}

#[tokio::test]
async fn no_way_out_works_from_a_sandbox_and_each_works_without_one() {
    test(async |t| {
        let world = world(t).await;
        let attempts = format!("python3 - '{world}' <<'END'\n{SCRIPT}END");
        let listen =
            "python3 -m http.server 8000 >/dev/null 2>&1 & until curl -s localhost:8000 >/dev/null; do sleep 0.1; done";
        let sandbox = json!({"image": setting("AGENTRUN_SANDBOX_IMAGE"), "tmpSize": "8Mi"});
        t.scripted("inside", [bash(&attempts), bash(listen), submit("done").held()], json!({"sandbox": sandbox})).await;

        let requests = t.requests("inside", 3).await;
        let inside = outcomes(requests[2].conversation.tool_outputs().next().unwrap());
        let pod = t
            .find("the sandbox's address", |pod: &Pod| {
                json!(pod.spec)["runtimeClassName"] == "gvisor" && json!(pod.status)["podIP"].is_string()
            })
            .await;
        let knock = |address: &Value| {
            format!(
                "timeout 3 wget -qO /dev/null http://{}:8000/ 2>/dev/null && echo open || echo closed",
                address.as_str().unwrap()
            )
        };
        let ingress =
            t.in_ordinary_pod(&[&world["peer"], &json!(pod.status)["podIP"]].map(knock).join("; "), None).await;
        assert_eq!(ingress, "open\nclosed\n");
        t.release("inside", 2).await;
        assert_contains(&isolated(&t.finished("inside").await, true), "The kernel is gVisor. The gateway");

        let control = outcomes(&unguarded(t, &world).await);
        assert!(control.len() >= 30 && control.keys().eq(inside.keys()));
        let escaped: Vec<_> = inside.iter().filter(|(_, worked)| **worked).collect();
        let vacuous: Vec<_> = control.iter().filter(|(_, worked)| !**worked).collect();
        assert!(
            escaped.is_empty() && vacuous.is_empty(),
            "escaped: {escaped:?}\nfailed without a guard too: {vacuous:?}"
        );
    })
    .await;
}
