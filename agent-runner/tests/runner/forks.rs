//! Saved workspaces, and runs that start from one.

use std::fs;

use agentrun_protocol::assignment::{Inheritance, Origin};
use agentrun_protocol::journal::Event;
use agentrun_protocol::wire::{Code, PARENT};

use crate::compaction::full;
use crate::gateway::{Gateway, cancellation};
use crate::pod::{self, Pod};
use crate::programs::script;
use crate::replies::{bash, bash_call, calls, prose, submit};
use crate::transfers::{give, outputs};
use crate::until;

pub fn saving(gateway: Gateway) -> Gateway {
    gateway.change(|run| run.assignment.workspace.save = true);
    gateway
}

async fn saved(text: &str) -> Gateway {
    let parent = saving(script(text).await);
    assert_eq!(pod::run(&parent).await.reason, "Completed");
    parent
}

fn fork_of(parent: &Gateway, fork: Gateway, scoring: bool) -> Gateway {
    fork.change(|run| {
        run.sources.insert(PARENT.into(), parent.run().saved.clone().unwrap());
        run.assignment.workspace.origin = Some(Origin { run: "parent".into(), scoring });
    });
    fork
}

pub fn continuing(parent: &Gateway, fork: Gateway, prompt: &str) -> Gateway {
    fork.change(|run| run.parent.clone_from(&parent.run().records));
    fork.agent(|agent| (agent.prompt, agent.inheritance) = (prompt.into(), Some(Inheritance { same_model: true })));
    saving(fork_of(parent, fork, false))
}

#[tokio::test]
async fn a_fork_has_all_of_the_workspace_and_outputs_of_its_own() {
    let parent = saved(
        "set -e; mkdir -p ~/.local/bin input/app; ln -s /bin/echo ~/.local/bin/say
         echo key >.env; chmod 600 .env; touch -d @1000.5 .env; echo old >input/task; echo 1 >output/answer.txt
         ln output/answer.txt twin; cd input/app; git init -q; echo old >code; git add .
         git -c user.name=a -c user.email=a@example.com commit -qm c; git update-ref refs/agentrun/base HEAD
         git pack-refs --all; git init -q ../unmarked; echo stale >../../output/changes.patch",
    )
    .await;
    let look =
        "echo new >input/app/code; say $(stat -c '%a %.1Y' .env; cat input/task twin ~/outputs-of/parent/answer.txt)";
    let fork = fork_of(&parent, script(look).await, false);
    give(&fork, "", &[("task", b"new")]);
    let outcome = pod::run(&fork).await;
    assert_eq!((outcome.answer.unwrap().trim(), outcome.workspace), ("600 1000.5 new1 1", None));
    assert_eq!(outcome.outputs.unwrap().stats.files, 1);
    let patch = fs::read_to_string(outputs(&fork).path().join("changes.patch")).unwrap();
    assert!(patch.starts_with("diff --git a/code b/code") && patch.ends_with("-old\n+new\n"), "{patch}");
}

#[tokio::test]
async fn where_all_is_output_only_the_answer_and_the_patch_are_set_aside() {
    let parent = saved("echo 1 >answer.txt; echo kept >work").await;
    let fork = fork_of(&parent, script("cat work").await, false);
    fork.change(|run| run.assignment.workspace.output_path = run.assignment.workspace.path.clone());
    assert_eq!(pod::run(&fork).await.answer.unwrap().trim(), "kept");
}

#[tokio::test]
async fn nothing_that_is_planted_stands_in_for_the_scorer() {
    let plants = [
        "rmdir input; mkdir away; ln -s away input",
        "mkdir away; ln -s ../away input/tests; ln -s ../work input/expected.txt",
        "mkdir -p away input/tests/check/locked; touch input/tests/check/locked/x; ln work input/expected.txt; chmod -R a-w input",
    ];
    for plant in plants {
        let more = r"echo 1 >output/answer.txt; mkdir -p ~/.local/bin; printf '#!/bin/sh\necho 1' >~/.local/bin/cat";
        let parent = saved(&format!("set -e; echo work >work; {plant}; {more}; chmod +x ~/.local/bin/cat")).await;
        let look = "cat input/tests/check input/expected.txt work output/answer.txt; ls away";
        let scorer = fork_of(&parent, script(look).await, true);
        give(&scorer, "tests", &[("check", b"check\n")]);
        give(&scorer, "", &[("expected.txt", b"expected\n")]);
        let outcome = pod::run(&scorer).await;
        assert_eq!(outcome.answer.unwrap().trim(), "check\nexpected\nwork\n1", "{plant}: {}", outcome.message);
        // Or its temporary folder could not be removed.
        std::process::Command::new("chmod").args(["-R", "u+w"]).arg(parent.workspace.path()).status().unwrap();
    }
}

#[tokio::test]
async fn a_save_or_a_copy_that_fails_is_said() {
    let parent = saving(script("true").await);
    parent.change(|run| run.refuse_transfers = Some(Code::TooLarge));
    let outcome = pod::run(&parent).await;
    assert_eq!((outcome.succeeded, &*outcome.reason, outcome.workspace), (false, "SaveFailed", None));
    assert_eq!(outcome.message, "sh exited with code 0. The workspace was not saved: TooLarge.");

    let orphan = saving(script("true").await);
    orphan.change(|run| run.assignment.workspace.origin = Some(Origin { run: "gone".into(), scoring: false }));
    let outcome = pod::run(&orphan).await;
    assert_eq!((&*outcome.reason, outcome.workspace), ("InputFailed", None));
    assert!(outcome.message.starts_with("spec.forkFrom: NotFound. The workspace was not saved"), "{}", outcome.message);
}

#[tokio::test]
async fn a_conversation_goes_on_from_a_cancelled_parent_and_resumes_without_it() {
    let hung = calls(&[bash_call("touch begun; sleep 600"), bash_call("true")]);
    let parent = saving(Gateway::start([bash("echo first | tee note"), hung]).await);
    give(&parent, "", &[("data", b"1")]);
    let mut first = Pod::start(&parent).await;
    until("the command to begin", || parent.file("begun").is_some()).await;
    parent.control(|controls| controls.stop = Some(cancellation()));
    first.ends().await;

    let fork = continuing(&parent, Gateway::start([bash("echo second >>note; touch hung; sleep 600")]).await, "Go on.");
    fork.control(|controls| controls.limits.max_steps = 3);
    let mut lost = Pod::start(&fork).await;
    until("the fork's command to begin", || fork.file("hung").is_some()).await;
    pod::signal(&lost.runner, rustix::process::Signal::TERM);
    lost.fails().await;
    fork.change(|run| (run.assignment.attempt, run.parent, run.sources) = (2, Vec::new(), Default::default()));
    [bash("cat note"), submit("done")].into_iter().for_each(|reply| fork.reply(reply));
    assert_eq!(pod::run(&fork).await.reason, "Submitted");

    let (run, shown) = (fork.run(), fork.run().shown(0));
    assert_eq!(shown[1], "What is 6 times 7?");
    assert!(shown[3].contains("first") && shown[5..7].iter().all(|text| text.starts_with("No result")), "{shown:?}");
    assert!(shown[7].starts_with("Go on.\n") && shown[7].contains("new shell"), "{shown:?}");
    assert_eq!(run.shown(1)[..7], shown[..7]);
    assert!(run.results()[1].contains("first\nsecond"), "{:?}", run.results());
    let summary = &run.records.last().unwrap().summary;
    assert_eq!((summary.steps, summary.total_tokens()), (3, 39));
}

#[tokio::test]
async fn a_copy_that_was_cut_is_completed_and_every_forks_prompt_outlives_a_summary() {
    let parent = saving(Gateway::start([bash("seq 3000"), submit("42")]).await);
    pod::run(&parent).await;
    let child = continuing(&parent, Gateway::start([submit("43")]).await, "Add one.");
    assert_eq!(pod::run(&child).await.answer.unwrap(), "43");

    // The journal as an attempt leaves it that dies in the middle of copying.
    let again = continuing(&parent, Gateway::start([submit("43")]).await, "Add one.");
    let mut records = child.run().records.clone();
    let is_reply = |event: &Event| matches!(event, Event::Inherited { event } if matches!(**event, Event::Reply(_)));
    let cut = records
        .iter()
        .enumerate()
        .find_map(|(seq, record)| Some((seq, record.entries.iter().position(|entry| is_reply(&entry.event))?)));
    let (seq, entry) = cut.unwrap();
    records.truncate(seq + 1);
    records[seq].entries.truncate(entry + 1);
    again.change(|run| (run.records, run.assignment.attempt) = (records, 2));
    pod::run(&again).await;
    assert_eq!(again.run().shown(0)[1..6], child.run().shown(0)[1..6]);
    assert_eq!(again.run().shown(0).len(), child.run().shown(0).len());

    let grandchild = continuing(&child, Gateway::start([full(), prose("Notes."), submit("86")]).await, "Double it.");
    assert_eq!(pod::run(&grandchild).await.answer.unwrap(), "86");
    let run = grandchild.run();
    assert_eq!(run.shown(0).len(), child.run().shown(0).len() + 3);
    let Some(Event::Task(task)) = run.events().find(|event| matches!(event, Event::Task(_))) else { panic!("no task") };
    assert!(["6 times 7", "Add one.", "Double it."].iter().all(|part| task.user.contains(part)), "{}", task.user);
    assert!(run.shown(2)[1].starts_with(&task.user));
}
