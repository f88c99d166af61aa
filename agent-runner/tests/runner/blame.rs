//! A fault at each point where an attempt can end, and beside it the agent's own ending of the same shape.

use agentrun_protocol::assignment::{Transfer, Work};
use agentrun_protocol::journal::Outcome;
use agentrun_protocol::wire::Code;
use agentrun_protocol::{Blame, Reason, pod as contract};
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;

use crate::compaction::full;
use crate::gateway::{Gateway, cancellation};
use crate::pod::{self, Pod};
use crate::programs::script;
use crate::replies::{bash, error, submit};
use crate::{soon, until};

fn ending(outcome: Outcome) -> (Reason, Blame) {
    (outcome.reason, outcome.blame)
}

#[tokio::test]
async fn only_the_loops_own_endings_are_claimed_for_it() {
    let nothing: fn(&Gateway) = |_| ();
    let one_step: fn(&Gateway) = |gateway| gateway.control(|controls| controls.limits.max_steps = 1);
    let no_store: fn(&Gateway) = |gateway| {
        gateway.control(|controls| controls.limits.max_steps = 1);
        gateway.change(|run| run.refuse_transfers = Some(Code::TooLarge));
    };
    let no_input: fn(&Gateway) = |gateway| {
        let input: Transfer = serde_json::from_str(r#"{"source": "inputs.0", "directory": ""}"#).unwrap();
        gateway.change(|run| run.assignment.inputs.push(input));
    };
    let no_prices: fn(&Gateway) = |gateway| gateway.control(|controls| controls.limits.max_cost_usd = Some(1.0));
    let cancelled: fn(&Gateway) = |gateway| gateway.control(|controls| controls.stop = Some(cancellation()));
    let vast_cap: fn(&Gateway) = |gateway| gateway.agent(|agent| agent.model.max_output_tokens = Some(8192));
    let no_room = error(400, "The maximum context length is 8192 tokens, and you requested 8192 in the completion", 0);
    let work = || bash("touch output/file");
    let cases = [
        (vec![submit("42")], nothing, Reason::Submitted, Blame::Agent),
        (vec![work()], one_step, Reason::StepLimit, Blame::Agent),
        (vec![work()], no_store, Reason::StepLimit, Blame::Unknown),
        (vec![work(), error(401, "no", 0)], nothing, Reason::ModelError, Blame::Provider),
        (vec![work(), full(), error(401, "no", 0), submit("42")], nothing, Reason::ModelError, Blame::Provider),
        (vec![work(), full(), error(400, "no", 0), submit("42")], nothing, Reason::ModelError, Blame::Provider),
        (vec![no_room], vast_cap, Reason::ModelError, Blame::Provider),
        (vec![full()], vast_cap, Reason::ContextFull, Blame::Agent),
        (vec![], no_input, Reason::InputFailed, Blame::Unknown),
        (vec![work()], no_prices, Reason::CostLimit, Blame::User),
        (vec![], cancelled, Reason::Cancelled, Blame::User),
    ];
    let case = async |(replies, prepare, reason, blame): (Vec<_>, fn(&Gateway), _, _)| {
        let gateway = Gateway::start(replies).await;
        prepare(&gateway);
        assert_eq!(ending(pod::run(&gateway).await), (reason, blame));
    };
    join_all(cases.map(case)).await;
}

#[tokio::test]
async fn a_program_answers_for_its_exit_code_and_not_for_a_command_that_is_missing() {
    assert_eq!(ending(pod::run(&script("exit 1").await).await), (Reason::CommandFailed, Blame::Agent));
    let gateway = Gateway::start([]).await;
    gateway.change(|run| run.assignment.work = Work::Program(vec!["no-such-program".into()]));
    assert_eq!(ending(pod::run(&gateway).await), (Reason::CommandFailed, Blame::User));
}

#[tokio::test]
async fn a_programs_answer_file_is_kept_at_a_deadline_and_its_output_never_stands_in_for_one() {
    let gateway = script("echo 42 >output/answer.txt; touch ready; exec sleep 600").await;
    let mut pod = Pod::start(&gateway).await;
    until("the program", || gateway.file("ready").is_some()).await;
    gateway.control(|controls| controls.limits.deadline = Some(Timestamp::now() - SignedDuration::from_secs(1)));
    pod.ends().await;
    assert_eq!(gateway.outcome().unwrap().answer.as_deref(), Some("42"));

    let outcome = pod::run(&script("head -c 2000000 /dev/zero >output/answer.txt; echo 42").await).await;
    assert_eq!((outcome.succeeded, outcome.reason, outcome.answer), (false, Reason::InvalidAnswer, None));
}

#[tokio::test]
async fn a_lost_pod_and_the_steps_that_a_restart_cost_are_the_doing_of_whoever_lost_it() {
    for blame in [Blame::Agent, Blame::Platform, Blame::Unknown] {
        for (restart, reason) in [(false, Reason::Crashed), (true, Reason::StepLimit)] {
            let gateway = Gateway::start([bash("touch begun; sleep 600"), bash("true")]).await;
            gateway.control(|controls| controls.limits.max_steps = 2);
            gateway.change(|run| (run.assignment.workspace.ephemeral, run.assignment.restart) = (true, restart));
            let mut pod = Pod::start(&gateway).await;
            until("the command", || gateway.file("begun").is_some()).await;
            pod.runner.kill().await.unwrap();
            gateway.change(|run| {
                (run.assignment.attempt, run.assignment.crashed, run.assignment.interrupted_by) = (2, true, blame);
            });
            assert_eq!(ending(pod::run(&gateway).await), (reason, blame));
        }
    }
}

#[tokio::test]
async fn the_runners_exit_code_says_whether_the_agent_had_any_code_in_a_sandbox_that_died() {
    for (has_run, code) in [(false, contract::EXIT_SANDBOX_LOST), (true, contract::EXIT_SANDBOX_LOST_IN_USE)] {
        let gateway = Gateway::start(has_run.then(|| bash("true"))).await;
        let mut pod = Pod::start(&gateway).await;
        gateway.until("a call that waits", |run| run.model_requests.len() > usize::from(has_run)).await;
        until("the executor", || pod.log().contains("the executor connected")).await;
        pod::signal(pod.executor.as_ref().unwrap(), Signal::KILL);
        assert_eq!(soon("the runner", pod.runner.wait()).await.unwrap().code(), Some(code.into()));
    }
}

#[tokio::test]
async fn time_that_an_earlier_attempt_lost_still_excuses_a_deadline_after_a_suspension() {
    let gateway = Gateway::start([error(429, "", 6000), bash("sleep 600")]).await;
    let mut pod = Pod::start(&gateway).await;
    gateway.until("the reply", |run| run.records.last().is_some_and(|record| record.summary.steps == 1)).await;
    pod.runner.kill().await.unwrap();
    gateway.change(|run| (run.assignment.attempt, run.assignment.interrupted_by) = (2, Blame::User));
    gateway.control(|controls| controls.limits.deadline = Some(Timestamp::now()));
    assert_eq!(ending(pod::run(&gateway).await), (Reason::Delayed, Blame::Platform));
}
