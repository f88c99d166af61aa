//! Calls that wait for a person's decision.

use agentrun_protocol::assignment::Letter;
use agentrun_protocol::journal::{Event, Held, Wait};
use axum::response::Response;
use serde_json::{Value, json};

use crate::chat::{replace, waits};
use crate::gateway::Gateway;
use crate::pod::{self, Pod};
use crate::replies::{bash, bash_call, call, calls, submit, submit_call};
use crate::until;

async fn guarded(patterns: &[&str], replies: impl IntoIterator<Item = Response>) -> Gateway {
    let gateway = Gateway::start(replies).await;
    gateway.agent(|agent| agent.approval = Some(patterns.iter().map(ToString::to_string).collect()));
    gateway
}

async fn held(gateway: &Gateway, count: u32) -> Held {
    let Wait::Approval(held) = waits(gateway, count).await else { panic!("no call is held") };
    held
}

fn decide(gateway: &Gateway, call: &str, approve: bool, note: Option<&str>) {
    let decision = Letter::Decision { call: call.into(), approve, note: note.map(str::to_owned) };
    gateway.control(|controls| controls.inbox.push(decision));
}

fn editor(command: &str, path: &str) -> Value {
    call("str_replace_editor", &json!({"command": command, "path": path, "file_text": "text"}).to_string())
}

#[tokio::test]
async fn a_decision_is_for_one_call_and_is_stored_before_that_begins() {
    let twice = calls(&["echo a >>log"; 2].map(bash_call));
    let gateway = guarded(&[], [twice, submit("42")]).await;
    decide(&gateway, "same", true, None);
    let mut pod = Pod::start(&gateway).await;
    let first = held(&gateway, 1).await;
    assert_eq!((&*first.tool, &*first.summary), ("execute_bash", "echo a >>log"));

    gateway.change(|run| run.stall = |event| matches!(event, Event::Decided { .. }));
    decide(&gateway, &first.id, true, Some("Only once."));
    decide(&gateway, &first.id, false, None);
    gateway.until("the runner to retry its write", |run| run.stalled_writes >= 3).await;
    assert_eq!(gateway.file("log"), None);
    gateway.change(|run| run.stall = |_| false);

    let second = held(&gateway, 2).await;
    assert_ne!(second.id, first.id);
    decide(&gateway, &second.id, false, None);
    pod.ends().await;
    assert_eq!(gateway.file("log").unwrap(), "a\n");
    assert_eq!(gateway.run().results()[0], "[no output]\n\nThe user's note: Only once.");
}

#[tokio::test]
async fn a_refusal_and_its_note_go_to_the_model_and_void_the_rest_of_the_reply() {
    let plan = calls(&[bash_call("cd /tmp"), bash_call("touch ran"), submit_call("early")]);
    let gateway = guarded(&["^cd"], [plan, bash("touch free"), submit("42")]).await;
    let mut pod = Pod::start(&gateway).await;
    decide(&gateway, &held(&gateway, 1).await.id, false, Some("Stay here."));
    pod.ends().await;
    assert_eq!(gateway.outcome().unwrap().answer.unwrap(), "42");
    assert_eq!((gateway.file("ran"), gateway.file("free")), (None, Some(String::new())));
    let shown = gateway.run().shown(1);
    assert!(shown[3].contains("refused") && shown[3].ends_with("note: Stay here."), "{shown:?}");
    assert!(shown[4..].iter().all(|result| result.contains("refused a call before")), "{shown:?}");
}

#[tokio::test]
async fn only_calls_that_would_change_something_are_held() {
    let python = call("python", &json!({"code": "print(1)"}).to_string());
    let harmless = [editor("view", "."), call("execute_bash", "{"), call("browser", "{}")];
    let gateway = guarded(&[], [calls(&harmless), calls(&[editor("create", ".//a"), python]), submit("42")]).await;
    let tools = ["execute_bash", "str_replace_editor", "python", "submit"];
    gateway.agent(|agent| agent.tools = Some(tools.map(String::from).into()));
    let mut pod = Pod::start(&gateway).await;
    let write = held(&gateway, 1).await;
    assert_eq!(write.summary, format!("create {}/a", gateway.workspace.path().display()));
    decide(&gateway, &write.id, true, None);
    let program = held(&gateway, 2).await;
    assert_eq!((&*program.summary, gateway.file("a")), ("print(1)", Some("text".into())));
    decide(&gateway, &program.id, false, None);
    pod.ends().await;
}

#[tokio::test]
async fn a_held_call_outlives_its_pod_and_once_approved_never_runs_twice() {
    let home = r#"cd "$PWD" && echo ready"#;
    let gateway = guarded(&["log"], [bash(home), bash("echo a >>log; sleep 600"), submit("42")]).await;
    let mut pod = Pod::start(&gateway).await;
    let call = held(&gateway, 1).await;
    replace(&mut pod, &gateway).await;
    assert_eq!((held(&gateway, 1).await, gateway.file("log")), (call.clone(), None));

    decide(&gateway, &call.id, true, None);
    until("the command", || gateway.file("log").as_deref() == Some("a\n")).await;
    replace(&mut pod, &gateway).await;
    pod.ends().await;
    assert_eq!(gateway.file("log").unwrap(), "a\n");
    assert!(gateway.run().results()[1].starts_with("Interrupted"));
}

#[tokio::test]
async fn an_approved_command_does_not_run_in_a_shell_unlike_the_one_it_was_written_for() {
    for change in ["mkdir build; cd build", "export TARGET=build", "TARGET=build", "touch() { :; }"] {
        let plan = calls(&[editor("create", "notes"), bash_call("touch ran"), bash_call("touch later")]);
        let gateway = guarded(&["notes", "ran"], [bash(change), plan, bash("touch again"), submit("42")]).await;
        let mut pod = Pod::start(&gateway).await;
        let write = held(&gateway, 1).await;
        replace(&mut pod, &gateway).await;
        decide(&gateway, &write.id, true, None);
        pod.ends().await;
        let exist = ["notes", "ran", "later", "again"].map(|name| gateway.file(name).is_some());
        assert_eq!(exist, [true, false, false, true], "{change}");
        assert!(gateway.run().results()[2].starts_with("Not run: the computer restarted because the run was idle"));
    }

    let gateway = guarded(&["ran"], [bash("cd output"), bash("touch ran"), submit("42")]).await;
    let mut pod = Pod::start(&gateway).await;
    let command = held(&gateway, 1).await;
    replace(&mut pod, &gateway).await;
    decide(&gateway, &command.id, true, Some("Fine."));
    pod.ends().await;
    assert_eq!((gateway.file("ran"), gateway.file("output/ran")), (None, None));
    assert!(gateway.run().results()[1].ends_with("variables that it needs.\n\nThe user's note: Fine."));
}

#[tokio::test]
async fn a_refusal_stands_wherever_the_journal_stops() {
    let gateway = guarded(&["ran"], [calls(&["touch ran", "touch later"].map(bash_call)), submit("42")]).await;
    let mut pod = Pod::start(&gateway).await;
    decide(&gateway, &held(&gateway, 1).await.id, false, None);
    pod.ends().await;
    let (records, results) = (gateway.run().records.clone(), gateway.run().results());
    let is_decision = |event: &Event| matches!(event, Event::Decided { .. });
    let last = records.iter().position(|record| record.entries.iter().any(|entry| is_decision(&entry.event))).unwrap();
    let decided = records[last].entries.iter().position(|entry| is_decision(&entry.event)).unwrap();
    for kept in [decided + 1, decided + 2] {
        let mut cut = records[..=last].to_vec();
        cut[last].entries.truncate(kept);
        gateway.change(|run| (run.records, run.assignment.attempt) = (cut, 2));
        gateway.reply(submit("42"));
        assert_eq!(pod::run(&gateway).await.reason, "Submitted");
        assert_eq!(gateway.run().results(), results);
    }
    assert_eq!((gateway.file("ran"), gateway.file("later")), (None, None));
}

#[tokio::test]
async fn a_bad_pattern_ends_the_run_before_the_model_is_asked() {
    let gateway = guarded(&["rm ("], []).await;
    assert_eq!(pod::run(&gateway).await.reason, "InvalidSpec");
    assert_eq!(gateway.run().model_calls, 0);
}
