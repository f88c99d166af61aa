//! What is stored before what, fencing, and going on from a journal.

use agentrun_protocol::journal::Event;
use agentrun_protocol::message::Reply;
use rustix::process::Signal;

use crate::gateway::Gateway;
use crate::pod::{self, Pod};
use crate::replies::{bash, bash_call, calls, prose, submit};
use crate::until;

/// Lets the runner try a stalled write often enough that it would have gone ahead by then, if it were going to.
async fn stalled(gateway: &Gateway) {
    let before = gateway.run().stalled_writes;
    gateway.until("the runner to retry its write", |run| run.stalled_writes >= before + 3).await;
}

#[tokio::test]
async fn a_command_starts_only_when_all_before_it_is_stored() {
    let gateway = Gateway::start([calls(&[bash_call("echo a >>log"), bash_call("echo b >>log")]), submit("42")]).await;
    gateway.change(|run| run.stall = |event| matches!(event, Event::Reply(_)));
    let mut pod = Pod::start(&gateway).await;
    stalled(&gateway).await;
    assert_eq!(gateway.file("log"), None);

    gateway.change(|run| run.stall = |event| matches!(event, Event::ToolResult(_)));
    stalled(&gateway).await;
    assert_eq!(gateway.file("log").unwrap(), "a\n");

    gateway.change(|run| run.stall = |event| matches!(event, Event::Ended(_)));
    stalled(&gateway).await;
    assert_eq!(pod.runner.try_wait().unwrap(), None);

    gateway.change(|run| run.stall = |_| false);
    pod.ends().await;
    assert_eq!(gateway.file("log").unwrap(), "a\nb\n");
}

#[tokio::test]
async fn the_model_is_called_while_the_last_result_is_written_and_sigterm_waits_for_that_write() {
    let gateway = Gateway::start([bash("echo a")]).await;
    gateway.change(|run| run.stall = |event| matches!(event, Event::ToolResult(_)));
    let mut pod = Pod::start(&gateway).await;
    gateway.until("the second model call", |run| run.model_requests.len() == 2 && run.stalled_writes > 0).await;

    pod::signal(&pod.runner, Signal::TERM);
    gateway.change(|run| run.stall = |_| false);
    assert!(pod.fails().await.contains("SIGTERM"));
    assert_eq!((gateway.run().results(), gateway.outcome()), (vec!["a\n".into()], None));
}

#[tokio::test]
async fn no_second_reply_is_paid_for_while_the_first_is_not_stored() {
    let gateway = Gateway::start([prose("Hm."), submit("42")]).await;
    gateway.change(|run| run.stall = |event| matches!(event, Event::Reply(_)));
    let mut pod = Pod::start(&gateway).await;
    stalled(&gateway).await;
    assert_eq!(gateway.run().model_requests.len(), 1);
    gateway.change(|run| run.stall = |_| false);
    pod.ends().await;
}

#[tokio::test]
async fn a_fenced_attempt_stops_without_running_its_command() {
    let gateway = Gateway::start([]).await;
    let mut pod = Pod::start(&gateway).await;
    gateway.until("the task", |run| run.events().any(|event| matches!(event, Event::Task(_)))).await;
    gateway.change(|run| run.rival = Some((2, Event::Opened)));
    gateway.reply(bash("touch ran"));

    assert_eq!(pod.fails().await, "can't write the journal: Fenced");
    assert_eq!(gateway.file("ran"), None);
}

#[tokio::test]
async fn an_attempt_opens_after_an_earlier_pods_last_write_and_gives_way_to_a_later_pod() {
    let gateway = Gateway::start([submit("42")]).await;
    gateway.change(|run| {
        run.assignment.attempt = 2;
        run.rival = Some((1, Event::Reply(Reply::default())));
    });
    pod::run(&gateway).await;
    assert_eq!(gateway.run().records[1].entries[0].event, Event::Opened);
    assert_eq!(gateway.run().records.last().unwrap().summary.steps, 2);

    let gateway = Gateway::start([]).await;
    gateway.change(|run| run.rival = Some((2, Event::Opened)));
    assert!(Pod::without_executor(&gateway).fails().await.contains("attempt 2 has taken over"));
    assert_eq!(gateway.run().records.len(), 1);
}

#[tokio::test]
async fn a_new_attempt_repeats_neither_a_command_nor_a_model_call() {
    let commands = ["echo a >>log", "echo b >>log; sleep 600", "echo c >>log"];
    let gateway = Gateway::start([calls(&commands.map(bash_call)), submit("42")]).await;
    let mut first = Pod::start(&gateway).await;
    until("the second command", || gateway.file("log").as_deref() == Some("a\nb\n")).await;
    first.runner.kill().await.unwrap();

    gateway.change(|run| run.assignment.attempt = 2);
    assert_eq!(pod::run(&gateway).await.reason, "Submitted");
    assert_eq!(gateway.file("log").unwrap(), "a\nb\n");
    let run = gateway.run();
    let shown: Vec<_> = (3..6).map(|n| run.model_requests[1]["messages"][n]["content"].as_str().unwrap()).collect();
    assert!(shown[0] == "[no output]" && shown[1].starts_with("Interrupted") && shown[2].starts_with("Not run"));
    assert_eq!(run.model_requests.len(), 2);
}

#[tokio::test]
async fn a_stored_submission_ends_the_run_the_same_way_wherever_the_journal_stops() {
    let gateway = Gateway::start([submit("42")]).await;
    let outcome = pod::run(&gateway).await;
    let records = gateway.run().records.clone();
    let submitted = records.iter().position(|record| record.summary.steps == 1).unwrap();
    for last in submitted..records.len() {
        gateway.change(|run| (run.records, run.assignment.attempt) = (records[..=last].to_vec(), 2));
        assert_eq!(pod::run(&gateway).await, outcome);
        let run = gateway.run();
        assert_eq!(run.events().last(), Some(&Event::Ended(outcome.clone())));
        assert_eq!((run.records.last().unwrap().attempt, run.model_requests.len()), (2, 1));
    }
}
