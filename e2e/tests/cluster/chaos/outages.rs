//! Faults that every run shares. They need the local cluster's controls.

use std::time::SystemTime;

use futures::future::join_all;
use http::Method;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::sleep;

use super::plan::{Kind, Outage};
use super::{Injected, persist, poll};
use crate::harness::{OPERATOR_NAMESPACE, Test, setting};

const CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/cluster");
const TABLE: &str = "inet agentrun_chaos";

pub struct Controls<'a> {
    t: &'a Test,
    gateway_address: String,
    /// The controller's and the gateway's, as they were.
    replicas: [Value; 2],
}

impl<'a> Controls<'a> {
    pub async fn new(t: &'a Test) -> Self {
        let local =
            try_cluster(&["exec", "true"]).await.is_ok() && cluster(&["env"]).await.contains(&setting("KUBECONFIG"));
        assert!(
            local,
            "The chaos test stops the API server and changes the node's firewall, so it runs only on the cluster of \
             `make up`. Elsewhere, leave it out: make test-cluster TEST_FLAGS='--test-threads=4 --skip chaos::'"
        );
        let service = format!("/api/v1/namespaces/{OPERATOR_NAMESPACE}/services/agentrun-gateway");
        let gateway_address = poll(t, &service, |_| true).await["spec"]["clusterIP"].as_str().unwrap().to_owned();
        let replicas = async |name| poll(t, &deployment(name), |_| true).await["spec"]["replicas"].take();
        Self { t, gateway_address, replicas: [replicas("controller").await, replicas("gateway").await] }
    }

    /// Outages of one kind take turns, and those of different kinds overlap.
    pub async fn inflict(&self, outages: &[Outage], working: &watch::Sender<usize>) -> Vec<Injected> {
        let of_kind = async |kind| {
            let mut injected = Vec::new();
            for outage in outages.iter().filter(|outage| outage.kind == kind) {
                working.subscribe().wait_for(|count| *count >= outage.working).await.map(drop).unwrap();
                sleep(outage.delay).await;
                let from = SystemTime::now();
                self.set(kind, false).await;
                sleep(outage.length).await;
                self.set(kind, true).await;
                println!("chaos: {kind:?} outage of {:.0?}, at run {}", from.elapsed().unwrap(), *working.borrow());
                injected.push(Injected { kind, from, until: SystemTime::now() });
            }
            injected
        };
        join_all(Kind::OUTAGES.map(of_kind)).await.concat()
    }

    /// After a failure, so that the cluster is left fit for the report and for other tests.
    pub async fn heal(&self) {
        for kind in [Kind::ApiServer, Kind::Partition, Kind::Controller, Kind::Gateway] {
            self.set(kind, true).await;
        }
    }

    pub async fn assert_healed(&self) {
        assert!(!cluster(&["exec", "nft", "list", "tables"]).await.contains(TABLE), "the partition is still there");
    }

    async fn set(&self, kind: Kind, up: bool) {
        match (kind, up) {
            (Kind::Controller, _) => self.scale("controller", up.then_some(&self.replicas[0])).await,
            (Kind::Gateway, _) => self.scale("gateway", up.then_some(&self.replicas[1])).await,
            (Kind::ApiServer, _) => drop(cluster(&[if up { "start" } else { "stop" }, "kube-apiserver"]).await),
            // Adding the table first makes this work whether or not it is there.
            (_, true) => drop(cluster(&["exec", "nft", &format!("add table {TABLE}; delete table {TABLE}")]).await),
            // By the Service's address, which outlasts the gateway's pods. It drops both directions.
            (_, false) => {
                let rules = format!(
                    "add table {TABLE}; add chain {TABLE} cut {{ type filter hook forward priority -20; }}; \
                     add rule {TABLE} cut ct original ip daddr {} drop",
                    self.gateway_address
                );
                cluster(&["exec", "nft", &rules]).await;
            }
        }
    }

    async fn scale(&self, component: &str, replicas: Option<&Value>) {
        let (t, path) = (self.t, deployment(component));
        let patch = json!({"spec": {"replicas": replicas.unwrap_or(&json!(0))}});
        persist(t, (Method::PATCH, &format!("{path}/scale"), &patch), Result::ok).await;
        let pods = format!(
            "/api/v1/namespaces/{OPERATOR_NAMESPACE}/pods?labelSelector=app.kubernetes.io/component%3D{component}"
        );
        if let Some(replicas) = replicas {
            poll(t, &path, |found| found["status"]["readyReplicas"] == *replicas).await;
        } else {
            // A crash gives no time to finish what is in hand.
            poll(t, &path, |found| found["status"]["replicas"].is_null()).await;
            persist(t, (Method::DELETE, &pods, &json!({"gracePeriodSeconds": 1})), Result::ok).await;
            poll(t, &pods, |found| found["items"] == json!([])).await;
        }
    }
}

fn deployment(component: &str) -> String {
    format!("/apis/apps/v1/namespaces/{OPERATOR_NAMESPACE}/deployments/agentrun-{component}")
}

async fn cluster(arguments: &[&str]) -> String {
    try_cluster(arguments).await.unwrap_or_else(|error| panic!("cluster {arguments:?}: {error}"))
}

async fn try_cluster(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(CLUSTER).args(arguments).kill_on_drop(true).output().await.unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
