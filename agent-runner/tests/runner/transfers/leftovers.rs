//! Files that are in the output directory before the run begins.

use agentrun_protocol::assignment::Stop;
use agentrun_protocol::{Reason, archive};

use crate::changes::sh;
use crate::forks::saving;
use crate::gateway::{Gateway, cancellation};
use crate::pod::{self, Pod};
use crate::programs::script;
use crate::replies::{bash, prose};
use crate::transfers::{give, outputs};
use crate::until;

const EARLIER: &str = "mkdir -p output/old output/both; echo 41 >saved; cp -p saved output/answer.txt
    echo earlier | tee output/changes.patch output/old/a >output/both/old";

fn on_a_used_claim(gateway: Gateway) -> Gateway {
    sh(gateway.workspace.path(), EARLIER);
    gateway.change(|run| run.assignment.workspace.guest = Some("example".into()));
    gateway
}

fn files(gateway: &Gateway) -> String {
    sh(outputs(gateway).path(), "find . -mindepth 1 | cut -c3- | LC_ALL=C sort | xargs")
}

#[tokio::test]
async fn an_earlier_runs_files_stay_on_the_claim_and_reach_no_scorer() {
    let gateway = saving(on_a_used_claim(script("echo new >output/both/new; echo printed").await));
    let outcome = pod::run(&gateway).await;
    assert_eq!((outcome.answer.unwrap().trim(), &*files(&gateway)), ("printed", "both both/new\n"));
    assert!(outcome.outputs.unwrap().stats.notes[0].starts_with("answer.txt: it was there before"));
    let saved = gateway.run().saved.clone().unwrap();
    let saved: Vec<_> = archive::files_in(&saved).unwrap().into_iter().map(|(name, _)| name).collect();
    assert_eq!(saved, ["output/both/new", "saved"]);
    assert_eq!(sh(gateway.workspace.path(), "cd output; cat answer.txt old/a"), "41\nearlier\n");
}

#[tokio::test]
async fn the_same_answer_counts_once_it_is_written_again() {
    for again in ["echo 41 >output/answer.txt", "cp -p saved output/answer.txt", "mv saved output/answer.txt"] {
        let gateway = on_a_used_claim(script(again).await);
        assert_eq!((&*pod::run(&gateway).await.answer.unwrap(), &*files(&gateway)), ("41", "answer.txt\n"), "{again}");
    }
}

#[tokio::test]
async fn no_ending_of_an_agent_takes_an_earlier_answer() {
    let talker = on_a_used_claim(Gateway::start([prose("42"), prose("42"), prose("42")]).await);
    assert_eq!(pod::run(&talker).await.answer.unwrap(), "42");

    let limited = on_a_used_claim(Gateway::start([bash("true")]).await);
    limited.control(|controls| controls.limits.max_steps = 1);
    let late = on_a_used_claim(Gateway::start([]).await);
    late.control(|controls| controls.stop = Some(Stop { reason: Reason::DeadlineExceeded, ..cancellation() }));
    for gateway in [limited, late] {
        let outcome = pod::run(&gateway).await;
        assert_eq!((outcome.succeeded, outcome.answer, outcome.outputs), (false, None, None));
    }
}

#[tokio::test]
async fn a_later_attempt_keeps_what_the_first_one_wrote() {
    let once = "[ -e hung ] || { echo 42 >output/answer.txt; touch hung; sleep 600; }";
    let gateway = on_a_used_claim(script(once).await);
    gateway.change(|run| run.assignment.restart = true);
    let mut lost = Pod::start(&gateway).await;
    until("the answer to be written", || gateway.file("hung").is_some()).await;
    pod::signal(&lost.runner, rustix::process::Signal::TERM);
    lost.fails().await;
    gateway.change(|run| run.assignment.attempt = 2);
    assert_eq!((&*pod::run(&gateway).await.answer.unwrap(), &*files(&gateway)), ("42", "answer.txt\n"));
}

#[tokio::test]
async fn no_housekeeping_makes_an_earlier_answer_the_runs_own() {
    for chore in ["chmod -R u+w output", "chown -R $(id -u) output", "ln output/answer.txt link", "rm -r .home/.[a-z]*"]
    {
        let gateway = on_a_used_claim(script(&format!("{chore} && echo printed")).await);
        let outcome = pod::run(&gateway).await;
        assert_eq!((outcome.answer.unwrap().trim(), outcome.outputs), ("printed", None), "{chore}");
    }
}

#[tokio::test]
async fn a_later_attempt_tells_old_files_from_new_without_the_list() {
    // A file's time may lag the clock by a tick, so it is set.
    let once = "[ -e hung ] || { rm -r .home/.[a-z]*; touch -d '1 second' output/new; touch hung; sleep 600; }";
    let gateway = on_a_used_claim(script(&format!("{once}; echo printed")).await);
    gateway.change(|run| run.assignment.restart = true);
    let mut lost = Pod::start(&gateway).await;
    until("the list to be gone", || gateway.file("hung").is_some()).await;
    pod::signal(&lost.runner, rustix::process::Signal::TERM);
    lost.fails().await;
    gateway.change(|run| run.assignment.attempt = 2);
    assert_eq!((pod::run(&gateway).await.answer.unwrap().trim(), &*files(&gateway)), ("printed", "new\n"));
}

#[tokio::test]
async fn an_input_in_the_output_directory_can_be_read_and_is_no_answer() {
    let gateway = script("echo read $(cat input/answer.txt)").await;
    gateway.change(|run| run.assignment.workspace.output_path = run.assignment.workspace.input_path.clone());
    give(&gateway, "", &[("answer.txt", b"41"), ("table", b"rows")]);
    assert_eq!((pod::run(&gateway).await.answer.unwrap().trim(), &*files(&gateway)), ("read 41", "table\n"));
}
