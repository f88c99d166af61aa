//! How a run ends, for each way in which a model behaves.

use agentrun_crds::{AgentRun, ModelEndpoint, Phase};
use agentrun_e2e::script::{Fault, OUTPUT, bash, say, submit};
use agentrun_protocol::journal::Event;
use futures::future::join_all;
use serde_json::json;

use crate::harness::{KEY, SECRET, assert_contains, setting, test};

const PROTOCOLS: [&str; 3] = ["OpenAIChat", "OpenAIResponses", "Anthropic"];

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
async fn a_refusal_fails_the_run_at_once_in_the_providers_words_less_the_key() {
    test(async |t| {
        t.scripted("refused", [submit("too late").after([Fault::Status(401)])], json!({})).await;
        let run = t.ends("refused", Phase::Failed, "ModelError").await;
        assert_contains(run.state().message.as_ref().unwrap(), "a scripted fault for the key [redacted]");
        let kept = json!([run.status, t.journal(&run).await]).to_string();
        assert!(kept.matches("[redacted]").count() >= 2 && !kept.contains(KEY), "{kept}");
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

/// The scripted model refuses a request that breaks its protocol's rules, or loses its signed reasoning.
#[tokio::test]
async fn each_protocol_carries_a_run_with_the_endpoints_headers_and_prices() {
    test(async |t| {
        let runs = PROTOCOLS.map(async |protocol| {
            let name = &protocol.to_lowercase();
            let both = bash("echo one").call("execute_bash", json!({"command": "echo naïve"})).after([Fault::Cut]);
            let model = t.script(name, [say("Let me see."), both, submit(OUTPUT).expecting("one")]).await;
            let endpoint = json!({
                "protocol": protocol,
                "baseUrl": model["baseUrl"],
                "apiKeySecretRef": model["apiKeySecretRef"],
                "headers": [
                    {"name": "X-Team", "value": "blue"},
                    {"name": "X-Token", "secretRef": {"name": SECRET, "key": "key"}},
                ],
                "pricing": {"inputPerMillion": 1000, "outputPerMillion": 5000},
            });
            t.create::<ModelEndpoint>(name, json!({"spec": endpoint})).await;
            t.run(name, json!({"model": {"name": name, "endpointRef": {"name": name}, "extraBody": {"top_p": 0.5}}}))
                .await;

            assert_contains(&t.answer(name).await, "naïve");
            let progress = t.finished(name).await.status.unwrap().progress.unwrap();
            assert_eq!((progress.input_tokens, progress.output_tokens), (300, 30), "{protocol}");
            assert!((progress.cost_usd.unwrap().0 - 0.45).abs() < 1e-9, "{protocol}: {progress:?}");
            let last = t.requests(name, 4).await.pop().unwrap();
            assert_eq!((&*last.headers["x-team"], &*last.headers["x-token"]), ("blue", KEY));
            assert_eq!(last.body["top_p"], 0.5);
        });
        join_all(runs).await;
    })
    .await;
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_for_the_endpoint_that_names_it() {
    test(async |t| {
        let mut model = t.script("private", [submit("over TLS")]).await;
        let (url, ca) = t.model_over_tls().await;
        let endpoint = json!({"baseUrl": url, "apiKeySecretRef": model["apiKeySecretRef"], "caBundle": ca});
        t.create::<ModelEndpoint>("private", json!({"spec": endpoint})).await;
        t.run("trusting", json!({"model": {"name": "private", "endpointRef": {"name": "private"}}})).await;
        assert_eq!(t.answer("trusting").await, "over TLS");

        model["baseUrl"] = url.into();
        t.run("wary", json!({"model": model})).await;
        let run = t.ends("wary", Phase::Failed, "ModelError").await;
        assert_contains(run.state().message.as_ref().unwrap(), "set caBundle");
        assert_eq!(t.requests("private", 0).await.len(), 1);
    })
    .await;
}

/// The model is too weak to be trusted with the answer, so this asks only that its call really ran.
#[tokio::test]
async fn a_real_model_under_llama_cpp_runs_a_command_in_each_protocol() {
    test(async |t| {
        let url = setting("AGENTRUN_LLAMA_URL");
        let system = "Call execute_bash to run the command. Once you have its output, call submit with that output.";
        for protocol in PROTOCOLS {
            let name = &protocol.to_lowercase();
            let spec = json!({
                "prompt": "Use execute_bash to run the command `echo $((1234*5678))` and tell me the result.",
                "model": {"name": "local", "protocol": protocol, "baseUrl": url, "temperature": 0, "maxOutputTokens": 64},
                "agent": {"tools": ["execute_bash", "submit"], "systemPrompt": system},
                // Near the limit the model would be told to answer, and would do so without a call.
                "limits": {"maxSteps": 10},
            });
            t.run(name, spec).await;
            // On two shared cores, each step needs a wait of its own.
            let after = async |steps| {
                let taken = |run: &AgentRun| run.state().progress.as_ref().is_some_and(|progress| progress.steps >= steps);
                t.until(name, "to take a step", |run: &AgentRun| run.state().is_finished() || taken(run)).await
            };
            after(1).await;
            let run = after(2).await;
            let events = t.journal(&run).await;
            let ran = |event: &Event| matches!(event, Event::ToolResult(result) if result.output.contains("7006652"));
            assert!(events.iter().any(ran), "{protocol}: {events:#?}");
            // A second step shows that the server took the call and its result back. Only it can count cached tokens.
            let progress = run.state().progress.as_ref().unwrap();
            assert!(progress.steps >= 2 && progress.cached_input_tokens > 0, "{protocol}: {:?}", run.state());
            t.delete::<AgentRun>(name).await;
        }
    })
    .await;
}
