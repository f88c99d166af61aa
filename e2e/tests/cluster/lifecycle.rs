//! A run from apply to delete.

use agentrun_crds::{AgentRun, ModelEndpoint, Phase, SandboxProfile};
use agentrun_e2e::script::{INPUT_TOKENS, OUTPUT, OUTPUT_TOKENS, bash, submit};
use agentrun_protocol::journal::Event;
use http::header::ACCEPT;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::harness::{assert_contains, refusal, setting, test};

#[tokio::test]
async fn a_computed_answer_reaches_the_status_and_the_workspace_outlives_the_pod() {
    test(async |t| {
        let command = "python3 -c 'import sympy; print(sympy.prime(1000))' | tee /workspace/prime";
        let turns = [bash(command).expecting("the thousandth prime"), submit(OUTPUT)];
        // With no sandbox at all, the chart's image is used.
        t.scripted("prime", turns, json!({"prompt": "Find the thousandth prime.", "sandbox": null})).await;
        assert_contains(&t.answer("prime").await, "7919");

        let run = t.finished("prime").await;
        let progress = run.state().progress.clone().unwrap();
        assert_eq!(
            (progress.steps, progress.input_tokens, progress.output_tokens),
            (2, 2 * INPUT_TOKENS, 2 * OUTPUT_TOKENS)
        );
        assert_eq!(t.requests("prime", 0).await.len(), 2);
        assert_eq!(run.state().attempts, Some(1));

        t.until_no_pod(&run).await;
        assert_eq!(t.in_ordinary_pod("cat /claim/prime", run.state().claim_name.as_deref()).await, "7919\n");
        t.delete_run(&run).await;
    })
    .await;
}

#[tokio::test]
async fn deleting_a_run_midway_leaves_no_pod_or_claim() {
    test(async |t| {
        t.scripted("doomed", [bash("sleep 600")], json!({})).await;
        let working = |run: &AgentRun| {
            run.state().phase == Some(Phase::Running) && run.state().progress.as_ref().is_some_and(|p| p.steps == 1)
        };
        let run = t.until("doomed", "to report its first step", working).await;
        let pod = run.state().pod_name.as_ref().unwrap();
        t.api::<Pod>().get(pod).await.unwrap();
        t.delete_run(&run).await;
        assert_eq!(t.api::<Pod>().get_opt(pod).await.unwrap(), None);
    })
    .await;
}

#[tokio::test]
async fn an_endpoint_and_a_profile_supply_what_the_run_leaves_out() {
    test(async |t| {
        let model =
            t.script("shared", [bash("echo $A $B $PWD $(command -v bash || echo no-bash)"), submit(OUTPUT)]).await;
        let endpoint = json!({"baseUrl": model["baseUrl"], "apiKeySecretRef": model["apiKeySecretRef"]});
        t.create::<ModelEndpoint>("endpoint", json!({"spec": endpoint})).await;
        let profile = json!({
            "image": setting("AGENTRUN_MINIMAL_IMAGE"),
            "workspace": {"path": "/testbed"},
            "env": [{"name": "A", "value": "profile"}, {"name": "B", "value": "profile"}],
        });
        t.create::<SandboxProfile>("profile", json!({"spec": profile})).await;
        let spec = json!({
            "model": {"name": "shared", "endpointRef": {"name": "endpoint"}, "temperature": 0.5},
            "sandbox": {"profileRef": {"name": "profile"}, "image": null, "env": [{"name": "B", "value": "run"}]},
        });
        t.run("shared", spec).await;
        assert_contains(&t.answer("shared").await, "profile run /testbed no-bash");
        assert_eq!(t.requests("shared", 1).await[0].body["temperature"], 0.5);
    })
    .await;
}

#[tokio::test]
async fn a_finished_run_shows_in_kubectl_get_and_its_journal_needs_its_key() {
    test(async |t| {
        t.scripted("done", [bash("echo $((1234 * 5678))"), submit("ok")], json!({})).await;
        let run = t.ends("done", Phase::Succeeded, "Submitted").await;

        let request =
            http::Request::get(t.path::<AgentRun>()).header(ACCEPT, "application/json;as=Table;g=meta.k8s.io;v=v1");
        let table: Value = t.client.request(request.body(Vec::new()).unwrap()).await.unwrap();
        let columns = table["columnDefinitions"].as_array().unwrap().iter().filter(|column| column["priority"] == 0);
        let headings: Vec<_> = columns.map(|column| column["name"].as_str().unwrap()).collect();
        assert_eq!(headings, ["Name", "Phase", "Reason", "Steps", "Tokens", "Age"]);
        assert_eq!(
            json!(table["rows"][0]["cells"].as_array().unwrap()[..5]),
            json!(["done", "Succeeded", "Submitted", 2, 2 * (INPUT_TOKENS + OUTPUT_TOKENS)])
        );

        t.until_no_pod(&run).await;
        let events = t.journal(&run).await;
        let computed = |event: &Event| matches!(event, Event::ToolResult(result) if result.output.contains("7006652"));
        assert!(events.iter().any(computed), "{events:?}");
        assert!(matches!(events.last(), Some(Event::Ended(outcome)) if outcome.succeeded), "{events:?}");

        let key = run.state().read_key.as_ref().unwrap();
        for wrong in ["", &key[..key.len() - 1], &"0".repeat(key.len())] {
            let refused = refusal(t.journal_page(&run, wrong, 0).await);
            assert!(matches!(refused.code, 401 | 403 | 404), "{refused:?}");
        }
    })
    .await;
}
