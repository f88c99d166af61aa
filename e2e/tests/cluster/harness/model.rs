//! The scripted model, as the pod and Service `model`. Going through the API server's proxy works on any cluster.

use std::time::Duration;

use agentrun_e2e::script::{Script, Turn};
use agentrun_e2e::server::{PORT, Request};
use http::Method;
use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use serde_json::{Value, json};

use super::{Test, merged, pods, setting, within};

/// The key that every script expects, and the Secret that holds it under `key`.
pub const KEY: &str = "sk-scripted-5f1c0de";
pub const SECRET: &str = "model-key";

const TLS_PORT: u16 = 8443;
/// Prints a new CA, a blank line, and then a certificate for the host `$1` and its key.
const CERTIFICATES: &str = r#"
    dir=$(mktemp -d); trap 'rm -r "$dir"' EXIT; cd "$dir"
    key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
    openssl req -x509 $key -subj /CN=ca -keyout ca.key -out ca.crt
    openssl req $key -subj /CN=model -keyout key -out request
    echo "subjectAltName=DNS:$1" >extensions
    openssl x509 -req -in request -CA ca.crt -CAkey ca.key -set_serial 1 -extfile extensions -out certificate
    cat ca.crt; echo; cat certificate key
"#;

impl Test {
    /// Installs a script, and returns the `spec.model` that follows it.
    pub async fn script(&self, name: &str, turns: impl IntoIterator<Item = Turn>) -> Value {
        self.model_started.get_or_init(|| self.start_model()).await;
        let script = Script { key: Some(KEY.into()), turns: turns.into_iter().collect() };
        self.send(Method::PUT, &self.model_path(&format!("scripts/{name}")), &json!(script)).await.unwrap();
        json!({
            "name": name,
            "baseUrl": format!("http://model.{}.svc:{PORT}/v1", self.namespace),
            "apiKeySecretRef": {"name": SECRET, "key": "key"},
        })
    }

    /// The script's requests, once there are at least `count`.
    pub async fn requests(&self, script: &str, count: usize) -> Vec<Request> {
        let path = self.model_path(&format!("scripts/{script}/requests?count={count}"));
        serde_json::from_str(&self.send(Method::GET, &path, &Value::Null).await.unwrap()).unwrap()
    }

    pub async fn release(&self, script: &str, turn: usize) {
        let path = self.model_path(&format!("scripts/{script}/release/{turn}"));
        self.send(Method::POST, &path, &Value::Null).await.unwrap();
    }

    /// Starts the server, unless it is running, and returns its pod's address and its Service's.
    pub async fn model_addresses(&self) -> [String; 2] {
        self.model_started.get_or_init(|| self.start_model()).await;
        let pod = self.api::<Pod>().get("model").await.unwrap();
        let service = self.api::<Service>().get("model").await.unwrap();
        [pod.status.unwrap().pod_ip, service.spec.unwrap().cluster_ip]
            .map(|ip| std::net::SocketAddr::new(ip.unwrap().parse().unwrap(), PORT).to_string())
    }

    /// Puts HTTPS in front of the scripted model. Returns its base URL, and the CA that signed its certificate.
    pub async fn model_over_tls(&self) -> (String, String) {
        let [upstream, _] = self.model_addresses().await;
        (format!("https://tls.{}.svc:{TLS_PORT}/v1", self.namespace), self.tls_in_front_of(&upstream).await)
    }

    /// Starts the Service `tls`, which passes what it gets to `upstream`. Returns the CA that signed its certificate.
    pub async fn tls_in_front_of(&self, upstream: &str) -> String {
        let host = format!("tls.{}.svc", self.namespace);
        let made = std::process::Command::new("sh").args(["-ec", CERTIFICATES, "sh", &host]).output().unwrap();
        assert!(made.status.success(), "openssl failed: {}", String::from_utf8_lossy(&made.stderr));
        let pems = String::from_utf8(made.stdout).unwrap();
        let (ca, identity) = pems.split_once("\n\n").unwrap();
        let pod = pods::restricted(json!({
            "image": setting("AGENTRUN_SANDBOX_IMAGE"),
            "command": ["python3", "-c", include_str!("tls_proxy.py"), upstream],
            "env": [{"name": "IDENTITY", "value": identity}],
            "readinessProbe": {"tcpSocket": {"port": TLS_PORT}, "periodSeconds": 1},
        }));
        let labels = json!({"app": "tls"});
        self.create::<Service>("tls", json!({"spec": {"selector": labels, "ports": [{"port": TLS_PORT}]}})).await;
        self.create::<Pod>("tls", merged(pod, json!({"metadata": {"labels": labels}}))).await;
        self.until("tls", "to listen", |pod: &Pod| json!(pod.status)["containerStatuses"][0]["ready"] == true).await;
        ca.into()
    }

    async fn start_model(&self) {
        let labels = json!({"app": "model"});
        let pod = pods::restricted(json!({"image": setting("AGENTRUN_E2E_IMAGE")}));
        self.create::<Secret>(SECRET, json!({"stringData": {"key": KEY}})).await;
        self.create::<Service>("model", json!({"spec": {"selector": labels, "ports": [{"port": PORT}]}})).await;
        self.create::<Pod>("model", merged(pod, json!({"metadata": {"labels": labels}}))).await;
        self.until("model", "to run", |pod: &Pod| json!(pod.status)["phase"] == "Running").await;
        // Nothing can be watched to learn that the proxy has heard of the pod.
        let answering = async {
            while self.send(Method::GET, &self.model_path("healthz"), &Value::Null).await.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        within("the scripted model to answer", answering).await;
    }

    pub fn model_path(&self, path: &str) -> String {
        format!("{}/model:{PORT}/proxy/{path}", self.path::<Service>())
    }
}
