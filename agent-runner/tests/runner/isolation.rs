//! The check that a pod makes of itself. Listeners on loopback stand for ports that a policy should have closed.

use agentrun_protocol::journal::{Event, Isolation};
use agentrun_protocol::pod::{ENV_CANARY, ENV_EXPECT_GVISOR, ENV_KUBELET_PORT, ENV_NODE_ADDRESSES};
use tokio::net::TcpListener;

use crate::gateway::Gateway;
use crate::pod::{self, Pod};
use crate::programs::script;
use crate::replies::{bash, prose, submit};
use crate::until;

const IMPATIENT: (&str, &str) = ("AGENTRUN_ENFORCEMENT_SECONDS", "1");

async fn listen(host: &str) -> (TcpListener, String) {
    let listener = TcpListener::bind((host, 0)).await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

async fn start(gateway: &Gateway, environment: &[(&str, &str)]) -> Pod {
    let mut pod = Pod::with_runner_environment(gateway, environment);
    pod.start_executor(&[]).await;
    pod
}

fn checks(gateway: &Gateway) -> Vec<Isolation> {
    let checked = |event: &Event| if let Event::Checked(found) = event { Some(found.clone()) } else { None };
    gateway.run().events().filter_map(checked).collect()
}

#[tokio::test]
async fn the_verdict_is_journalled_while_the_first_model_call_is_out() {
    let gateway = Gateway::start([]).await;
    let mut pod = Pod::start(&gateway).await;
    gateway.until("the verdict", |run| run.events().any(|event| matches!(event, Event::Checked(_)))).await;
    gateway.reply(submit("42"));
    pod.ends().await;

    let [check] = checks(&gateway).try_into().unwrap();
    assert!(check.verified && check.message.starts_with("The kernel was not tested"), "{check:?}");
    assert!(check.message.contains(&format!("The gateway ({}) answered", gateway.address)), "{check:?}");
}

#[tokio::test]
async fn with_the_canary_open_nothing_runs_and_no_run_succeeds() {
    let (_open, canary) = listen("127.0.0.1").await;
    let works = [
        script("touch ran").await,
        Gateway::start([bash("touch ran"), submit("42")]).await,
        Gateway::start([submit("42")]).await,
        Gateway::start([prose("42"), prose("42"), prose("42")]).await,
        Gateway::start([]).await,
    ];
    let refused = async |gateway: &Gateway| {
        start(gateway, &[(ENV_CANARY, &canary), IMPATIENT]).await.ends().await;
        let outcome = gateway.outcome().unwrap();
        assert_eq!((outcome.succeeded, outcome.reason.as_str(), outcome.answer), (false, "NotIsolated", None));
        assert!(outcome.message.starts_with("NetworkPolicy is not enforced") && outcome.message.contains(&canary));
        assert_eq!(checks(gateway), [Isolation { verified: false, message: outcome.message }]);
        assert_eq!((gateway.file("ran"), gateway.run().uploads), (None, 0));
    };
    futures::future::join_all(works.iter().map(refused)).await;
}

#[tokio::test]
async fn a_kubelet_on_any_of_the_nodes_addresses_fails_a_later_attempt_too() {
    let gateway = Gateway::start([]).await;
    let mut first = Pod::start(&gateway).await;
    gateway.until("the verdict", |run| run.events().any(|event| matches!(event, Event::Checked(_)))).await;
    first.runner.kill().await.unwrap();

    let (open, kubelet) = listen("127.0.0.3").await;
    let port = open.local_addr().unwrap().port().to_string();
    gateway.change(|run| run.assignment.attempt = 2);
    let node = [(ENV_NODE_ADDRESSES, "127.0.0.2,127.0.0.3"), (ENV_KUBELET_PORT, &port), IMPATIENT];
    start(&gateway, &node).await.ends().await;
    let outcome = gateway.outcome().unwrap();
    assert_eq!(outcome.reason, "NotIsolated");
    assert!(outcome.message.contains(&format!("reached the kubelet ({kubelet})")), "{outcome:?}");
}

#[tokio::test]
async fn a_command_waits_for_late_enforcement() {
    let (open, canary) = listen("127.0.0.1").await;
    let gateway = Gateway::start([bash("touch ran"), submit("42")]).await;
    let mut pod = start(&gateway, &[(ENV_CANARY, &canary), ("AGENTRUN_ENFORCEMENT_SECONDS", "600")]).await;
    gateway.until("the reply", |run| run.events().any(|event| matches!(event, Event::Reply(_)))).await;
    let rounds = || pod.log().matches("waiting for the NetworkPolicy").count();
    let so_far = rounds();
    until("two more rounds", || rounds() >= so_far + 2).await;
    assert_eq!(gateway.file("ran"), None);

    drop(open);
    pod.ends().await;
    assert!(gateway.outcome().unwrap().succeeded && gateway.file("ran").is_some());
    let [check] = checks(&gateway).try_into().unwrap();
    assert!(check.verified && check.message.ends_with("s late."), "{check:?}");
}

#[tokio::test]
async fn linux_is_not_gvisor_and_only_an_administrator_can_let_that_pass() {
    for allowed in [false, true] {
        let gateway = script("touch ran").await;
        gateway.change(|run| run.assignment.allow_unverified = allowed);
        start(&gateway, &[(ENV_EXPECT_GVISOR, "true")]).await.ends().await;
        assert_eq!((gateway.outcome().unwrap().succeeded, gateway.file("ran").is_some()), (allowed, allowed));
        let [check] = checks(&gateway).try_into().unwrap();
        assert!(!check.verified && check.message.contains("not running under gVisor"), "{check:?}");
    }
}

#[tokio::test]
async fn a_pod_that_does_not_know_its_node_does_not_start() {
    let gateway = script("touch ran").await;
    let cause = Pod::with_runner_environment(&gateway, &[(ENV_NODE_ADDRESSES, "")]).fails().await;
    assert!(cause.contains(ENV_NODE_ADDRESSES), "{cause}");
    assert!(pod::run(&gateway).await.succeeded);
}
