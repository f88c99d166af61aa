//! Takes one run from its creation to its end, and strikes its pods on the way.

use std::time::{Duration, SystemTime};

use agentrun_crds::AgentRun;
use http::Method;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::plan::{Kind, Run, STEPS};
use super::{done_or, persist, poll};
use crate::harness::{Test, setting};

#[derive(Clone, Copy, Debug)]
pub struct Strike {
    pub kind: Kind,
    pub attempt: u32,
    pub time: SystemTime,
}

/// `working` counts the runs that have reached the model.
pub async fn drive(t: &Test, run: &Run, model: Value, working: &watch::Sender<usize>) -> Vec<Strike> {
    let object = json!({
        "apiVersion": "agentrun.dev/v1alpha1", "kind": "AgentRun", "metadata": {"name": run.name},
        "spec": {"prompt": "Follow the script.", "model": model, "sandbox": {"image": setting("AGENTRUN_MINIMAL_IMAGE")}},
    });
    persist(t, (Method::POST, &t.path::<AgentRun>(), &object), done_or(409)).await;
    let path = format!("{}/{}", t.path::<AgentRun>(), run.name);
    let release = t.model_path(&format!("scripts/{}/release/{}", run.name, STEPS - 1));

    let disturb = async {
        asked(t, run, 0, SystemTime::UNIX_EPOCH).await;
        working.send_modify(|count| *count += 1);
        let (mut strikes, mut since) = (Vec::new(), SystemTime::UNIX_EPOCH);
        for fault in &run.pod_faults {
            asked(t, run, fault.turn, since).await;
            sleep(fault.delay).await;
            let status = poll(t, &path, |run| run["status"]["podUID"].is_string()).await["status"].take();
            let (pod, attempt) = (status["podName"].as_str().unwrap(), status["attempts"].as_u64().unwrap());
            strikes.push(Strike { kind: fault.kind, attempt: attempt.try_into().unwrap(), time: SystemTime::now() });
            strike(t, fault.kind, pod).await;
            poll(t, &path, |run| run["status"]["attempts"].as_u64() > Some(attempt)).await;
            since = SystemTime::now();
        }
        persist(t, (Method::POST, &release, &Value::Null), Result::ok).await;
        strikes
    };
    let ended = async {
        let status = &poll(t, &path, |run| run["status"]["completionTime"].is_string()).await["status"];
        assert_eq!(status["phase"], "Succeeded", "{}: {}", run.name, status["message"]);
    };
    tokio::join!(disturb, ended).0
}

/// Waits until the model has been asked for `turn` or a later one, after `since`.
async fn asked(t: &Test, run: &Run, turn: usize, since: SystemTime) {
    let mut count = 1;
    loop {
        let path = t.model_path(&format!("scripts/{}/requests?count={count}", run.name));
        let requests: Vec<agentrun_e2e::server::Request> =
            serde_json::from_value(poll(t, &path, Value::is_array).await).unwrap();
        if requests.iter().any(|request| request.received > since && request.conversation.turn() >= turn) {
            return;
        }
        count = requests.len() + 1;
    }
}

async fn strike(t: &Test, kind: Kind, pod: &str) {
    let path = format!("{}/{pod}", t.path::<Pod>());
    match kind {
        Kind::PodDeleted => persist(t, (Method::DELETE, &path, &json!({})), done_or(404)).await,
        Kind::PodEvicted => {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
            persist(t, (Method::POST, &format!("{path}/eviction"), &eviction), done_or(404)).await;
        }
        _ => {
            // kubectl's status says nothing, since the kill takes its own process along. The pod's does.
            let running = |answer: kube::Result<Value>| match answer {
                Ok(pod) => Some(!pod["status"]["containerStatuses"].to_string().contains("terminated")),
                refused => done_or(404)(refused).map(|()| false),
            };
            while persist(t, (Method::GET, &path, &Value::Null), running).await {
                let mut kubectl = Command::new("kubectl");
                kubectl.args([
                    "--namespace",
                    &t.namespace,
                    "exec",
                    pod,
                    "--container=sandbox",
                    "--",
                    "kill",
                    "-9",
                    "1",
                ]);
                if let Ok(ran) = timeout(Duration::from_secs(20), kubectl.kill_on_drop(true).output()).await {
                    ran.expect("can't run kubectl");
                }
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
