//! Skills, from their sources to the model.

use agentrun_protocol::archive::pack_files;
use agentrun_protocol::assignment::Transfer;
use serde_json::json;

use crate::gateway::Gateway;
use crate::pod::{self, Pod};
use crate::replies::{bash, submit};
use crate::tools::{check, offered, tool};

const SKILL: &str = "---\nname: sums\ndescription: Use when: adding\n---\nCarry the one.\n";

/// Each file is a source of its own, for the folder `sums`.
async fn with_files(files: &[(&str, &str)]) -> Gateway {
    let gateway = Gateway::start([]).await;
    for (index, (path, text)) in files.iter().enumerate() {
        let (source, archive) = (format!("agent.skills.{index}"), pack_files([(*path, text.as_bytes())]).unwrap());
        gateway.change(|run| drop(run.sources.insert(source.clone(), archive.into())));
        gateway.agent(|agent| agent.skills.push(Transfer { source, directory: "sums".into(), ..Transfer::default() }));
    }
    gateway
}

fn system_prompt(gateway: &Gateway) -> String {
    gateway.run().model_requests[0]["messages"][0]["content"].as_str().unwrap().into()
}

#[tokio::test]
async fn a_skill_is_described_at_once_and_loaded_on_demand() {
    let gateway = with_files(&[("SKILL.md", SKILL), ("references/a b.md", "Nine and one.")]).await;
    let read = |path| tool("read_resource", json!({"name": "sums", "path": path}));
    let steps = [
        (tool("load_skill", json!({"name": "sums"})), "Carry the one.\n\nThe skill's directory is /"),
        (tool("load_skill", json!({"name": "products"})), "The skills are: sums."),
        (read("references/a b.md"), "1\tNine and one.\n"),
        (read("a b.md"), "Its other files:\n- references/a b.md"),
        (read("../../token"), "no such file inside the skill"),
    ];
    check(&gateway, steps).await;
    let prompt = system_prompt(&gateway);
    assert!(prompt.contains("- sums: Use when: adding") && !prompt.contains("Carry"), "{prompt}");
    assert_eq!(offered(&gateway), ["execute_bash", "str_replace_editor", "load_skill", "read_resource", "submit"]);
}

#[tokio::test]
async fn without_load_skill_the_prompt_says_where_a_skill_is_and_a_bad_one_is_logged() {
    let gateway = with_files(&[("SKILL.md", SKILL), ("add", "#!/bin/sh\necho 10"), ("bad/SKILL.md", "")]).await;
    gateway.agent(|agent| agent.tools = Some(vec!["execute_bash".into(), "submit".into()]));
    let mut pod = Pod::start(&gateway).await;
    gateway.until("the first request", |run| !run.model_requests.is_empty()).await;
    let prompt = system_prompt(&gateway);
    let (directory, _) = prompt.split_once("- sums (in ").unwrap().1.split_once("): ").unwrap();
    [bash(&format!("{directory}/add")), submit("")].into_iter().for_each(|reply| gateway.reply(reply));
    pod.ends().await;
    assert_eq!(gateway.run().results()[0], "10\n");
    assert!(pod.log().lines().any(|line| line.contains("skipped a skill") && line.contains("sums/bad/SKILL.md")));
}

#[tokio::test]
async fn skills_that_can_not_be_used_fail_the_run_before_any_model_call() {
    let missing = with_files(&[("SKILL.md", SKILL)]).await;
    missing.change(|run| run.sources.clear());
    let bare = with_files(&[("SKILL.md", "Carry the one.")]).await;
    for (gateway, expected) in [(missing, "agent.skills[0]"), (bare, "sums/SKILL.md: it must start with")] {
        let outcome = pod::run(&gateway).await;
        assert_eq!((&*outcome.reason, gateway.run().model_requests.len()), ("InputFailed", 0));
        assert!(outcome.message.contains(expected), "{}", outcome.message);
    }
}
