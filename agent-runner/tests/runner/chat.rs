//! Conversations.

use agentrun_protocol::assignment::Letter;
use agentrun_protocol::journal::{Event, Wait};
use axum::response::Response;
use serde_json::json;

use crate::compaction::full;
use crate::forks::{continuing, saving};
use crate::gateway::{Gateway, cancellation};
use crate::pod::{self, Pod};
use crate::replies::{bash, prose, submit};

/// Waits until the run has begun to wait for the `count`th time.
pub async fn waits(gateway: &Gateway, count: u32) -> Wait {
    let waiting = |run: &crate::gateway::Run| {
        run.records.last().filter(|last| last.summary.waits == count).and_then(|last| last.summary.waiting.clone())
    };
    gateway.until("the run to wait", |run| waiting(run).is_some()).await;
    waiting(&gateway.run()).unwrap()
}

/// Kills the runner, and starts the next attempt.
pub async fn replace(pod: &mut Pod, gateway: &Gateway) {
    pod.runner.kill().await.unwrap();
    gateway.change(|run| {
        run.assignment.attempt += 1;
        run.assignment.interruption = Some("the run was idle".into());
    });
    *pod = Pod::start(gateway).await;
    let opened = |run: &crate::gateway::Run| run.records.last().unwrap().attempt == run.assignment.attempt;
    gateway.until("the next attempt", opened).await;
}

async fn chat(replies: impl IntoIterator<Item = Response>) -> Gateway {
    let gateway = Gateway::start(replies).await;
    gateway.agent(|agent| agent.interactive = true);
    gateway
}

fn say(gateway: &Gateway, id: u32, text: &str) {
    gateway.control(|controls| controls.inbox.push(Letter::Message { id, text: text.into() }));
}

fn end(gateway: &Gateway, id: u32) {
    gateway.control(|controls| controls.inbox.push(Letter::End { id }));
}

fn last_shown(gateway: &Gateway, request: usize) -> String {
    gateway.run().shown(request).pop().unwrap()
}

#[tokio::test]
async fn messages_wait_their_turn_and_the_last_prose_is_the_answer() {
    let gateway = chat([]).await;
    let mut pod = Pod::start(&gateway).await;
    gateway.until("the first model call", |run| run.model_requests.len() == 1).await;
    say(&gateway, 1, "And now?");
    say(&gateway, 5, "Once more.");
    gateway.until("the runner to hear of both", |run| run.known_revision == "rr").await;
    let replies = [bash("echo stale >output/answer.txt"), prose("One."), prose("Two."), prose("Three.")];
    replies.into_iter().for_each(|reply| gateway.reply(reply));
    assert_eq!(waits(&gateway, 3).await, Wait::Message);
    assert_eq!([1, 2, 3].map(|request| last_shown(&gateway, request)), ["[no output]", "And now?", "Once more."]);
    assert!(!gateway.run().model_requests[0]["tools"].to_string().contains("submit"));

    end(&gateway, 6);
    pod.ends().await;
    let (outcome, summary) = (gateway.outcome().unwrap(), gateway.run().records.last().unwrap().summary.clone());
    assert_eq!((outcome.succeeded, &*outcome.reason, outcome.answer.as_deref()), (true, "Ended", Some("Three.")));
    assert_eq!((outcome.outputs.unwrap().stats.files, summary.waiting, summary.inbox_read), (1, None, 5));
}

#[tokio::test]
async fn talk_of_a_calls_markup_is_no_fault_of_the_servers_in_any_turn() {
    let gateway = chat(["One.", "Two.", "Qwen writes <tool_call> first."].map(prose)).await;
    say(&gateway, 1, "Go on.");
    say(&gateway, 2, "How does Qwen call a tool?");
    end(&gateway, 3);
    assert_eq!(pod::run(&gateway).await.answer.as_deref(), Some("Qwen writes <tool_call> first."));

    let gateway = Gateway::start(["<tool_call>"; 3].map(prose)).await;
    assert!(pod::run(&gateway).await.message.contains("--tool-call-parser"));
}

#[tokio::test]
async fn a_new_pod_takes_no_message_twice_and_tells_of_the_new_shell() {
    let gateway =
        chat([bash("echo kept >file"), prose("One."), prose("Two."), bash("cat file"), prose("Three.")]).await;
    say(&gateway, 1, "First.");
    let mut pod = Pod::start(&gateway).await;
    waits(&gateway, 2).await;
    replace(&mut pod, &gateway).await;
    say(&gateway, 2, "Second.");
    waits(&gateway, 3).await;
    let shown = gateway.run().shown(4).concat();
    assert_eq!(["First.", "Second.", "the run was idle", "kept\n"].map(|text| shown.matches(text).count()), [1; 4]);

    pod.runner.kill().await.unwrap();
    gateway.change(|run| run.assignment.attempt = 3);
    gateway.control(|controls| controls.stop = Some(cancellation()));
    assert_eq!(pod::run(&gateway).await.reason, "Cancelled");
    assert_eq!(gateway.run().records.last().unwrap().summary.waiting, None);
}

#[tokio::test]
async fn the_step_limit_counts_every_turn_and_ends_the_run_only_when_it_is_asked_for_more() {
    let gateway = chat([prose("One."), prose("Two.")]).await;
    gateway.control(|controls| controls.limits.max_steps = 2);
    say(&gateway, 1, "More.");
    let mut pod = Pod::start(&gateway).await;
    waits(&gateway, 2).await;
    say(&gateway, 2, "Still more.");
    pod.ends().await;
    let outcome = gateway.outcome().unwrap();
    assert!(outcome.reason == "StepLimit" && outcome.message.contains("all the turns"), "{outcome:?}");
}

#[tokio::test]
async fn a_model_that_fails_its_turn_leaves_the_conversation_open_but_without_an_answer() {
    let gateway = chat(["no", "1", "", "", "", "a", "b", "c"].map(prose)).await;
    gateway.agent(|agent| agent.answer_schema = Some(json!({"type": "integer"})));
    say(&gateway, 1, "Again.");
    say(&gateway, 2, "Anyone?");
    end(&gateway, 3);
    assert_eq!(pod::run(&gateway).await.reason, "InvalidAnswer");
    assert!(last_shown(&gateway, 1).starts_with("Your answer was not accepted"));
    assert_eq!([2, 5].map(|request| last_shown(&gateway, request)), ["Again.", "Anyone?"]);
}

#[tokio::test]
async fn submit_ends_a_conversation_that_offers_it() {
    let gateway = chat([prose("Which base?"), submit("42")]).await;
    gateway.agent(|agent| agent.tools = Some(vec!["submit".into()]));
    say(&gateway, 1, "Ten.");
    assert_eq!(pod::run(&gateway).await.answer.unwrap(), "42");
    assert_eq!(last_shown(&gateway, 1), "Ten.");
}

#[tokio::test]
async fn a_compaction_and_a_fork_keep_the_users_words() {
    let parent = saving(chat([prose("One."), prose("Two."), full(), prose("Notes."), prose("3."), prose("4.")]).await);
    (1..).zip(["Use tabs.", "Rename it.", "Thanks."]).for_each(|(id, text)| say(&parent, id, text));
    end(&parent, 4);
    assert_eq!(pod::run(&parent).await.reason, "Ended");
    let summary = last_shown(&parent, 4);
    assert!(summary.contains("[user] Use tabs.") && summary.ends_with("task now\nRename it."), "{summary}");

    let fork = continuing(&parent, chat([prose("Five."), prose("Six.")]).await, "Go on.");
    say(&fork, 1, "My own first.");
    end(&fork, 2);
    assert_eq!(pod::run(&fork).await.answer.unwrap(), "Six.");
    let shown = fork.run().shown(1).concat();
    assert!(["Use tabs.", "Thanks.", "Go on.", "My own first."].iter().all(|text| shown.contains(text)), "{shown}");
    assert_eq!(fork.run().events().filter(|event| matches!(event, Event::Message { .. })).count(), 1);
}
