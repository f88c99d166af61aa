//! The prompts that open a run, and the answer that ends it.

use serde_json::json;

use crate::gateway::Gateway;
use crate::pod;
use crate::replies::{bash, call, calls, prose, submit};

fn bare_submit() -> axum::response::Response {
    calls(&[call("submit", "{}")])
}

async fn ending(gateway: &Gateway) -> (bool, String, Option<String>) {
    let outcome = pod::run(gateway).await;
    (outcome.succeeded, outcome.reason.into(), outcome.answer)
}

#[tokio::test]
async fn where_only_the_file_counts_an_argument_and_prose_do_not() {
    for (replies, succeeded, reason, answer) in [
        (vec![bash("echo written >output/answer.txt"), submit("Done.")], true, "Submitted", Some("written")),
        (vec![prose("said"), submit("given")], true, "Submitted", None),
        (vec![prose("x"), prose("y"), prose("z")], false, "NoAnswer", None),
    ] {
        let gateway = Gateway::start(replies).await;
        gateway.agent(|agent| agent.answer_from_file = true);
        assert_eq!(ending(&gateway).await, (succeeded, reason.into(), answer.map(Into::into)));
    }
}

#[tokio::test]
async fn the_answer_is_the_argument_or_else_the_file_or_else_the_prose_or_else_nothing() {
    let file = || bash(r"printf '\357\273\277a\r\nb\r\n' >output/answer.txt");
    for (replies, reason, answer) in [
        (vec![file(), submit("given")], "Submitted", Some("given")),
        (vec![file(), prose("said"), bare_submit()], "Submitted", Some("a\nb")),
        (vec![file(), prose("x"), prose("y"), prose("z")], "Answered", Some("a\nb")),
        (vec![bash("echo >output/answer.txt"), prose("said"), bare_submit()], "Submitted", Some("said")),
        (vec![bash("touch output/poster.png"), bare_submit()], "Submitted", None),
    ] {
        assert_eq!(ending(&Gateway::start(replies).await).await, (true, reason.into(), answer.map(Into::into)));
    }
    assert_eq!(ending(&Gateway::start([" "; 3].map(prose)).await).await, (false, "NoAnswer".into(), None));
}

#[tokio::test]
async fn an_answer_that_cannot_be_taken_goes_back_to_the_model() {
    let commands = ["true", "head -c 1048577 /dev/zero >output/answer.txt", "echo '\"x\"' >output/answer.txt"];
    let attempts = commands.into_iter().chain(["echo 42 >output/answer.txt"]);
    let gateway = Gateway::start(attempts.flat_map(|command| [bash(command), bare_submit()])).await;
    gateway.agent(|agent| agent.answer_schema = Some(json!({"type": "integer"})));
    assert_eq!(ending(&gateway).await, (true, "Submitted".into(), Some("42".into())));
    let notes = gateway.run().notes();
    assert_eq!(notes.len(), 3);
    for (note, cause) in notes.iter().zip(["You gave none", "over the limit of 1048576", "integer"]) {
        assert!(note.starts_with("Your answer was not accepted") && note.contains(cause), "{note}");
    }
}

#[tokio::test]
async fn without_submit_the_first_prose_that_fits_ends_the_run() {
    for (replies, expected) in [
        (&["42"][..], (true, "Answered".into(), Some("42".into()))),
        (&["many", "42"], (true, "Answered".into(), Some("42".into()))),
        (&["many", "lots", "plenty"], (false, "InvalidAnswer".into(), None)),
    ] {
        let gateway = Gateway::start(replies.iter().copied().map(prose)).await;
        gateway.agent(|agent| {
            agent.tools = Some(vec!["python".into()]);
            agent.answer_schema = Some(json!({"type": "integer"}));
        });
        assert_eq!(ending(&gateway).await, expected);
        let system = gateway.run().shown(0).remove(0);
        assert!(system.contains("Call python") && !system.contains("execute_bash"), "{system}");
        assert!(system.contains("/input") && system.contains("/output") && !system.contains("call submit"), "{system}");
    }
}

#[tokio::test]
async fn custom_prompts_are_filled_once_and_keep_the_tools_section() {
    let gateway = Gateway::start([submit("42")]).await;
    gateway.agent(|agent| {
        agent.prompt = "Print {output_dir}.".into();
        agent.system_prompt = Some(r"Work in {working_dir}; use \boxed{}.".into());
        agent.instance_prompt = Some("{problem_statement} See {input_dir}, not {{input_dir}}.".into());
        agent.answer_schema = Some(json!({"type": "integer"}));
    });
    pod::run(&gateway).await;
    let (shown, path) = (gateway.run().shown(0), gateway.workspace.path().display());
    assert!(shown[0].starts_with(&format!("Work in {path}; use \\boxed{{}}.\n\n")) && shown[0].contains("integer"));
    assert_eq!(shown[1], format!("Print {{output_dir}}. See {path}/input, not {{input_dir}}."));
}
