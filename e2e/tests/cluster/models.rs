//! How a run ends, for each way in which a model behaves.

mod servers;

use agentrun_crds::{ModelEndpoint, Phase};
use agentrun_e2e::script::{Fault, OUTPUT, bash, say, submit};
use futures::future::join_all;
use serde_json::json;

use crate::harness::{KEY, SECRET, assert_contains, test};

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
            let run = t.finished(name).await;
            let progress = run.state().progress.as_ref().unwrap();
            let cut = t.records(&run).await.pop().unwrap().summary.unused.unwrap_or_default();
            let (input, output) = (300 + cut.input_tokens.cast_signed(), 30 + cut.output_tokens.cast_signed());
            assert_eq!((progress.input_tokens, progress.output_tokens), (input, output), "{protocol}");
            let cost = (input + 5 * output) as f64 / 1000.0;
            assert!(input > 300 && (progress.cost_usd.unwrap().0 - cost).abs() < 1e-9, "{protocol}: {progress:?}");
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
