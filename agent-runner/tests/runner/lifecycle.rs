//! The runner and the executor finding, and losing, each other.

use std::io::{Read, Write};

use rustix::process::Signal;

use crate::gateway::Gateway;
use crate::pod::{self, Pod};
use crate::replies::{bash, submit};
use crate::until;

#[tokio::test]
async fn the_first_model_call_does_not_wait_for_the_executor() {
    let gateway = Gateway::start([bash("echo a"), submit("42")]).await;
    let mut pod = Pod::without_executor(&gateway);
    gateway.until("the first reply", |run| run.records.last().is_some_and(|last| last.summary.steps == 1)).await;
    pod.start_executor(&[]).await;
    pod.ends().await;
    assert_eq!(gateway.run().results()[0], "a\n");
}

#[tokio::test]
async fn nothing_can_connect_after_the_executor() {
    let gateway = Gateway::start([bash("true")]).await;
    let pod = Pod::start(&gateway).await;
    gateway.until("the command", |run| run.results().len() == 1).await;
    assert_eq!(pod.connect().await.unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
}

#[tokio::test]
async fn losing_the_executor_during_a_model_call_stops_the_attempt_and_leaves_the_run_open() {
    let gateway = Gateway::start([bash("true")]).await;
    let mut pod = Pod::start(&gateway).await;
    gateway.until("the second model call", |run| run.model_requests.len() == 2).await;
    pod::signal(pod.executor.as_ref().unwrap(), Signal::KILL);
    assert_eq!(pod.fails().await, "lost the executor: its connection closed");
    assert_eq!((gateway.run().results().len(), gateway.outcome()), (1, None));
}

#[tokio::test]
async fn nonsense_from_the_executor_stops_the_attempt() {
    let long_output = [&b"B\0\x01\0\0"[..], &[0; 1 << 16]].concat();
    for (nonsense, cause) in [
        (&b"hello"[..], "unknown kind"),
        (b"B\xff\xff\xff\xff", "over the limit"),
        (b"J\0\0\0\x02{}", "no valid message"),
        (&long_output, "too much output"),
    ] {
        let gateway = Gateway::start([bash("true")]).await;
        let mut pod = Pod::without_executor(&gateway);
        let mut socket = pod.connect().await.unwrap();
        socket.set_nonblocking(true).unwrap();
        let mut requests = Vec::new();
        until("the command", || {
            // It ends with an error once it has read all that there is for now.
            let _ = (&socket).read_to_end(&mut requests);
            String::from_utf8_lossy(&requests).contains(r#"{"Run":"#)
        })
        .await;
        socket.write_all(nonsense).unwrap();
        let message = pod.fails().await;
        assert!(message.starts_with("lost the executor") && message.contains(cause), "{message}");
        assert_eq!(gateway.run().results(), [""; 0]);
    }
}

#[tokio::test]
async fn background_jobs_end_with_the_run() {
    let gateway = Gateway::start([bash("sleep 600 & printf $!"), submit("42")]).await;
    pod::run(&gateway).await;
    let job = format!("/proc/{}/cmdline", gateway.run().results()[0].parse::<u32>().unwrap());
    until("the job to end", || std::fs::read(&job).unwrap_or_default().is_empty()).await;
}
