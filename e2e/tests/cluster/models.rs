//! How a run ends, for each way in which a model behaves.

use agentrun_crds::{AgentRun, Phase};
use agentrun_e2e::script::{Fault, OUTPUT, bash, say, submit};
use agentrun_protocol::journal::Event;
use serde_json::json;

use crate::harness::{assert_contains, setting, test};

#[tokio::test]
async fn the_step_limit_is_a_failure() {
    test(async |t| {
        t.scripted("endless", vec![bash("true"); 3], json!({"limits": {"maxSteps": 2}})).await;
        t.ends("endless", Phase::Failed, "StepLimit").await;
        assert_eq!(t.requests("endless", 0).await.len(), 2);
    })
    .await;
}

#[tokio::test]
async fn a_refusal_fails_the_run_at_once_in_the_providers_words() {
    test(async |t| {
        t.scripted("refused", [submit("too late").after([Fault::Status(401)])], json!({})).await;
        let run = t.ends("refused", Phase::Failed, "ModelError").await;
        assert_contains(run.state().message.as_ref().unwrap(), "a scripted fault");
        assert_eq!(t.requests("refused", 0).await.len(), 1);
    })
    .await;
}

#[tokio::test]
async fn an_outage_and_a_cut_stream_are_retried_and_the_command_runs_once() {
    test(async |t| {
        let count = bash("echo >>log; echo lines=$(wc -l <log)").after([Fault::Status(503), Fault::Cut]);
        t.scripted("flaky", [count, submit(OUTPUT)], json!({})).await;
        assert_contains(&t.answer("flaky").await, "lines=1");
        assert_eq!(t.requests("flaky", 0).await.len(), 4);
    })
    .await;
}

#[tokio::test]
async fn a_model_that_only_talks_answers_in_prose() {
    test(async |t| {
        t.scripted("talker", vec![say("It is 42, naïvely."); 3], json!({})).await;
        let run = t.ends("talker", Phase::Succeeded, "Answered").await;
        assert_eq!(run.status.unwrap().result.unwrap().answer.unwrap(), "It is 42, naïvely.");
    })
    .await;
}

/// The model is too weak to be trusted with the answer, so this asks only that its call really ran.
#[tokio::test]
async fn a_real_model_under_llama_cpp_runs_a_command() {
    test(async |t| {
        let url = setting("AGENTRUN_LLAMA_URL");
        let spec = json!({
            "prompt": "Use execute_bash to run the command `echo $((1234*5678))` and tell me the result.",
            "model": {"name": "local", "baseUrl": url, "temperature": 0, "maxOutputTokens": 128},
            "limits": {"maxSteps": 2},
        });
        t.run("real", spec).await;
        // On two shared cores, each step needs a wait of its own.
        t.until("real", "to take a step", |run: &AgentRun| {
            run.state().is_finished() || run.state().progress.as_ref().is_some_and(|progress| progress.steps > 0)
        })
        .await;
        let run = t.finished("real").await;
        let events = t.journal(&run).await;
        let ran = |event: &Event| matches!(event, Event::ToolResult(result) if result.output.contains("7006652"));
        assert!(events.iter().any(ran), "{events:#?}");
        // A second step shows that the server took the call and its result back.
        let progress = run.state().progress.as_ref().unwrap();
        assert!(progress.steps == 2 && progress.input_tokens > 0 && progress.output_tokens > 0, "{progress:?}");
    })
    .await;
}
