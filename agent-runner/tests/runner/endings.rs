//! Stopping, saving outputs, and what a later attempt makes of an earlier one.

use agentrun_protocol::archive::pack_files;
use agentrun_protocol::assignment::{Controls, Transfer, Work};
use agentrun_protocol::journal::Event;
use agentrun_protocol::wire::Code;
use jiff::{SignedDuration, Timestamp};

use crate::gateway::{Gateway, cancellation};
use crate::pod::{self, Pod};
use crate::replies::{bash, endless, error, submit};
use crate::until;

const LONG_COMMAND: &str = "echo a >>output/log; sleep 600";

fn cancel(controls: &mut Controls) {
    controls.stop = Some(cancellation());
}

fn add_input(gateway: &Gateway) {
    gateway.change(|run| {
        run.sources.insert("inputs.0".into(), pack_files([("data", &b"given"[..])]).unwrap().into());
        run.assignment.inputs.push(Transfer { source: "inputs.0".into(), ..Transfer::default() });
    });
}

fn set_program(gateway: &Gateway, script: &str) {
    gateway.change(|run| run.assignment.work = Work::Program(["sh", "-c", script].map(Into::into).into()));
}

async fn in_long_command(gateway: &Gateway) -> Pod {
    let pod = Pod::start(gateway).await;
    until("the command", || gateway.file("output/log").as_deref() == Some("a\n")).await;
    pod
}

async fn lose(gateway: &Gateway, mut pod: Pod) {
    pod.runner.kill().await.unwrap();
    gateway.change(|run| {
        run.assignment.attempt += 1;
        run.assignment.interruption = Some("the pod was deleted".into());
    });
}

#[tokio::test]
async fn a_stop_or_a_deadline_breaks_off_a_command_or_a_program_and_keeps_the_outputs() {
    let soon: fn(&mut Controls) = |c| c.limits.deadline = Some(Timestamp::now() + SignedDuration::from_millis(200));
    for is_program in [false, true] {
        for (stop, reason) in [(soon, "DeadlineExceeded"), (cancel, "Cancelled")] {
            let gateway = Gateway::start([bash(LONG_COMMAND)]).await;
            if is_program {
                set_program(&gateway, LONG_COMMAND);
            }
            let mut pod = in_long_command(&gateway).await;
            gateway.control(stop);
            pod.ends().await;
            let outcome = gateway.outcome().unwrap();
            assert_eq!((outcome.succeeded, &*outcome.reason), (false, reason));
            assert_eq!(outcome.outputs.unwrap().stats.files, 1);
        }
    }
}

#[tokio::test]
async fn a_stop_breaks_off_a_model_call_or_a_transfer() {
    for has_input in [false, true] {
        let gateway = Gateway::start([]).await;
        if has_input {
            add_input(&gateway);
            gateway.change(|run| run.refuse_transfers = Some(Code::Unavailable));
        }
        let mut pod = Pod::start(&gateway).await;
        gateway.until("the work to hang", |run| run.model_requests.len() + run.downloads.len() > 0).await;
        gateway.control(cancel);
        pod.ends().await;
        assert_eq!(gateway.outcome().unwrap().reason, "Cancelled");
        assert_eq!(gateway.run().model_requests.is_empty(), has_input);
    }
}

#[tokio::test]
async fn a_deadline_spent_in_the_queue_an_outage_or_silence_is_not_the_agents_but_one_spent_writing_is() {
    let cases = [
        ("queue", "Delayed"),
        ("outage", "Delayed"),
        ("silence", "Delayed"),
        ("keep-alives", "Delayed"),
        ("writing", "DeadlineExceeded"),
    ];
    let case = async |(spent_on, reason): (&str, &str)| {
        let gateway = Gateway::start([]).await;
        match spent_on {
            "outage" => add_input(&gateway),
            "keep-alives" => gateway.reply(endless("")),
            "writing" => gateway.reply(endless("a")),
            _ => {}
        }
        gateway.change(|run| {
            run.queues = spent_on == "queue";
            run.refuse_transfers = (spent_on == "outage").then_some(Code::Unavailable);
        });
        let mut pod = Pod::start(&gateway).await;
        gateway.until("the work to hang", |run| run.model_calls + run.downloads.len() > 0).await;
        gateway.control(|c| c.limits.deadline = Some(Timestamp::now() + SignedDuration::from_secs(6)));
        pod.ends().await;
        assert_eq!(gateway.outcome().unwrap().reason, reason, "{spent_on}");
    };
    futures::future::join_all(cases.map(case)).await;
}

#[tokio::test]
async fn a_pod_that_starts_stopped_only_saves_the_outputs() {
    let gateway = Gateway::start([]).await;
    add_input(&gateway);
    std::fs::create_dir(gateway.workspace.path().join("output")).unwrap();
    std::fs::write(gateway.workspace.path().join("output/left"), "by an earlier pod").unwrap();
    gateway.control(cancel);
    let outcome = pod::run(&gateway).await;
    assert_eq!((&*outcome.reason, outcome.outputs.unwrap().stats.files), ("Cancelled", 1));
    assert_eq!((gateway.run().model_requests.len(), gateway.run().downloads.len()), (0, 0));
}

#[tokio::test]
async fn outputs_that_are_refused_fail_a_success_and_are_named_in_a_failure() {
    for (last, reason, answer) in
        [(submit("42"), "OutputFailed", Some("42")), (error(401, "no", 0), "ModelError", None)]
    {
        let gateway = Gateway::start([bash("touch output/big"), last]).await;
        gateway.change(|run| run.refuse_transfers = Some(Code::TooLarge));
        let outcome = pod::run(&gateway).await;
        assert_eq!((outcome.succeeded, &*outcome.reason, outcome.answer.as_deref()), (false, reason, answer));
        assert!(outcome.message.ends_with("The outputs were not saved: TooLarge."), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_crash_in_the_export_changes_no_ending_and_repeats_no_work() {
    const WORK: &str = "echo a >>output/log";
    for (is_program, is_ephemeral, reason) in
        [(false, false, "ModelError"), (true, false, "Completed"), (true, true, "OutputFailed")]
    {
        let gateway = Gateway::start([bash(WORK), error(401, "no", 0)]).await;
        if is_program {
            set_program(&gateway, WORK);
        }
        gateway.change(|run| {
            run.assignment.workspace.ephemeral = is_ephemeral;
            run.refuse_transfers = Some(Code::Unavailable);
        });
        let pod = Pod::start(&gateway).await;
        gateway.until("the export", |run| run.uploads > 0).await;
        lose(&gateway, pod).await;
        gateway.change(|run| run.refuse_transfers = None);
        gateway.control(cancel);
        let calls = gateway.run().model_requests.len();

        let outcome = pod::run(&gateway).await;
        assert_eq!(outcome.reason, reason);
        assert_eq!(outcome.outputs.as_ref().map(|stored| stored.attempt), (!is_ephemeral).then_some(2));
        assert_eq!((gateway.file("output/log").unwrap(), gateway.run().model_requests.len()), ("a\n".into(), calls));

        // An export by a third attempt would be refused, and would show.
        gateway.change(|run| (run.assignment.attempt, run.refuse_transfers) = (3, Some(Code::TooLarge)));
        pod::run(&gateway).await;
        assert_eq!(gateway.run().events().last(), Some(&Event::Ended(outcome)));
    }
}

#[tokio::test]
async fn a_program_or_an_ephemeral_workspace_is_not_resumed() {
    for (is_program, reason) in [(true, "Interrupted"), (false, "Interrupted"), (false, "Crashed")] {
        let gateway = Gateway::start([bash(LONG_COMMAND)]).await;
        match is_program {
            true => set_program(&gateway, LONG_COMMAND),
            false => gateway.change(|run| run.assignment.workspace.ephemeral = true),
        }
        lose(&gateway, in_long_command(&gateway).await).await;
        gateway.change(|run| run.assignment.crashed = reason == "Crashed");
        let outcome = pod::run(&gateway).await;
        assert!(outcome.reason == reason && outcome.message.contains("the pod was deleted"), "{outcome:?}");
        assert_eq!((outcome.outputs.is_some(), gateway.file("output/log").unwrap()), (is_program, "a\n".into()));
    }
}

#[tokio::test]
async fn an_ephemeral_run_that_may_restart_gets_its_inputs_and_a_new_conversation_and_keeps_its_spend() {
    let gateway = Gateway::start([bash(LONG_COMMAND), bash("true"), crate::replies::submit("42")]).await;
    add_input(&gateway);
    gateway.change(|run| (run.assignment.workspace.ephemeral, run.assignment.restart) = (true, true));
    lose(&gateway, in_long_command(&gateway).await).await;
    let outcome = pod::run(&gateway).await;
    assert_eq!((outcome.reason.as_str(), outcome.outputs.is_some()), ("Submitted", true));
    let run = gateway.run();
    assert_eq!(run.model_requests[1], run.model_requests[0]);
    assert_eq!((run.downloads.len(), run.records.last().unwrap().summary.steps), (2, 3));
    assert!(
        run.events().any(|event| matches!(event, Event::Restarted { cause, .. } if cause == "the pod was deleted"))
    );
}

#[tokio::test]
async fn a_program_restarts_on_the_files_that_it_left_unless_the_run_is_being_stopped() {
    for (stopped, reason, log) in [(false, "Completed", "a\nb\n"), (true, "Cancelled", "a\n")] {
        let gateway = Gateway::start([]).await;
        add_input(&gateway);
        set_program(&gateway, &format!("if [ -e output/log ]; then echo b >>output/log; else {LONG_COMMAND}; fi"));
        gateway.change(|run| run.assignment.restart = true);
        lose(&gateway, in_long_command(&gateway).await).await;
        if stopped {
            gateway.control(cancel);
        }
        assert_eq!(pod::run(&gateway).await.reason, reason);
        assert_eq!((gateway.file("output/log").unwrap().as_str(), gateway.run().downloads.len()), (log, 1));
    }
}

#[tokio::test]
async fn a_success_whose_ephemeral_outputs_were_lost_restarts() {
    let gateway = Gateway::start([]).await;
    set_program(&gateway, "echo a >>output/log");
    gateway.change(|run| {
        (run.assignment.workspace.ephemeral, run.assignment.restart) = (true, true);
        run.refuse_transfers = Some(Code::Unavailable);
    });
    let pod = Pod::start(&gateway).await;
    gateway.until("the export", |run| run.uploads > 0).await;
    lose(&gateway, pod).await;
    gateway.change(|run| run.refuse_transfers = None);
    let outcome = pod::run(&gateway).await;
    assert_eq!((outcome.reason.as_str(), outcome.outputs.unwrap().attempt), ("Completed", 2));
}

#[tokio::test]
async fn a_resumed_run_keeps_its_inputs_and_hears_of_a_loss_between_calls_if_it_had_a_shell() {
    for had_shell in [true, false] {
        let gateway = Gateway::start(had_shell.then(|| bash("echo changed >input/data"))).await;
        add_input(&gateway);
        let pod = Pod::start(&gateway).await;
        let steps = usize::from(had_shell);
        gateway.until("the next call", |run| run.model_requests.len() > steps && run.results().len() == steps).await;
        gateway.until("the task", |run| run.events().any(|event| matches!(event, Event::Task(_)))).await;
        lose(&gateway, pod).await;

        let mut pod = Pod::start(&gateway).await;
        gateway.until("that call again", |run| run.model_requests.len() == steps + 2).await;
        gateway.control(cancel);
        pod.ends().await;
        let shown = gateway.run().shown(steps + 1);
        assert!(shown[0].contains("(files: 1, bytes: 5)"), "{shown:?}");
        assert_eq!(shown.last().unwrap().contains("restarted because the pod was deleted"), had_shell, "{shown:?}");
        assert_eq!(gateway.run().downloads.len(), 1);
    }
}
