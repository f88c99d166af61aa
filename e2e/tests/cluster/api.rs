//! A bad object is refused at apply, with a message that names the field.

use agentrun_crds::{AgentRun, ModelEndpoint, SandboxProfile};
use serde_json::{Value, json};

use crate::harness::{assert_contains, merged, refusal, test};

fn run(patch: Value) -> Value {
    json!({"spec": merged(json!({"prompt": "Hello.", "model": {"name": "m", "baseUrl": "http://localhost/v1"}}), patch)})
}

#[tokio::test]
async fn a_bad_run_is_refused() {
    test(async |t| {
        t.dry_run::<AgentRun>(run(json!({}))).await.unwrap();
        let numbers = json!({"model": {"temperature": 0.7}, "sandbox": {"resources": {"limits": {"cpu": 0.5}}}});
        t.dry_run::<AgentRun>(run(numbers)).await.unwrap();

        let by_endpoint = json!({"baseUrl": null, "endpointRef": {"name": "e"}, "protocol": "OpenAIChat"});
        for (patch, field) in [
            (json!({"prompt": null}), "spec.prompt"),
            (json!({"prompt": ""}), "spec.prompt"),
            (json!({"promt": "Hello."}), "spec.promt"),
            (json!({"model": null}), "spec.model"),
            (json!({"model": {"name": null}}), "spec.model.name"),
            (json!({"model": {"baseUrl": null}}), "exactly one of baseUrl and endpointRef"),
            (json!({"model": {"endpointRef": {"name": "e"}}}), "exactly one of baseUrl and endpointRef"),
            (json!({"model": by_endpoint}), "protocol and apiKeySecretRef"),
            (json!({"model": {"baseUrl": "localhost:8000"}}), "spec.model.baseUrl"),
            (json!({"model": {"baseUrl": "http://user:password@localhost"}}), "spec.model.baseUrl"),
            (json!({"model": {"protocol": "Morse"}}), "spec.model.protocol"),
            (json!({"model": {"temperature": "warm"}}), "spec.model.temperature"),
            (json!({"model": {"temperature": -1}}), "spec.model.temperature"),
            (json!({"model": {"apiKeySecretRef": {"name": "s"}}}), "spec.model.apiKeySecretRef.key"),
            (json!({"limits": {"maxSteps": 0}}), "spec.limits.maxSteps"),
            (json!({"sandbox": {"image": "two words"}}), "spec.sandbox.image"),
            (json!({"sandbox": {"runtimeClassName": ""}}), "spec.sandbox.runtimeClassName"),
            (json!({"sandbox": {"resources": {"limits": {"memory": "1 GB"}}}}), "spec.sandbox.resources.limits.memory"),
            (json!({"sandbox": {"workspace": {"size": "big"}}}), "spec.sandbox.workspace.size"),
            (json!({"sandbox": {"workspace": {"path": "/tmp"}}}), "spec.sandbox.workspace.path"),
            (json!({"sandbox": {"env": [{"name": "AGENTRUN_X", "value": ""}]}}), "spec.sandbox.env[0].name"),
            (json!({"sandbox": {"podLabels": {"agentrun.dev/sandbox": "no"}}}), "spec.sandbox.podLabels"),
        ] {
            eprintln!("trying {patch}");
            assert_contains(&refusal(t.dry_run::<AgentRun>(run(patch)).await).message, field);
        }
    })
    .await;
}

#[tokio::test]
async fn a_bad_endpoint_or_profile_is_refused() {
    test(async |t| {
        let endpoint = t.dry_run::<ModelEndpoint>(json!({"spec": {"baseUrl": "ftp://localhost"}})).await;
        assert_contains(&refusal(endpoint).message, "spec.baseUrl");
        let profile = t.dry_run::<SandboxProfile>(json!({"spec": {"workspace": {"path": "relative"}}})).await;
        assert_contains(&refusal(profile).message, "spec.workspace.path");
    })
    .await;
}

#[tokio::test]
async fn the_work_is_immutable_and_the_limits_are_not() {
    test(async |t| {
        // The endpoint is missing, so no pod is spent on this.
        t.run("fixed", json!({"model": {"name": "m", "endpointRef": {"name": "absent"}}})).await;
        for (spec, field) in [
            (json!({"prompt": "Something else."}), "spec.prompt"),
            (json!({"model": {"name": "other"}}), "spec.model"),
            (json!({"sandbox": null}), "spec.sandbox"),
        ] {
            let message = refusal(t.patch::<AgentRun>("fixed", json!({"spec": spec})).await).message;
            assert_contains(&message, field);
            assert_contains(&message, "under a new name");
        }
        t.patch::<AgentRun>("fixed", json!({"spec": {"limits": {"maxSteps": 5}}})).await.unwrap();
        t.until("fixed", "to be seen again", |run: &AgentRun| run.state().observed_generation == Some(2)).await;
    })
    .await;
}
