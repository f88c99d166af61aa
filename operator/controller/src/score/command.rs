//! Scorers that are programs, each in a fresh sandbox.

use agentrun_crds::{AgentRun, AgentRunSpec, Input, LocalRef, OnInterruption, SandboxSpec, Score};
use agentrun_protocol::text;
use kube::ResourceExt;
use serde_json::json;

use super::scorers::Scorers;
use super::workspace;
use crate::child;

/// The agent's files go into a folder of their own, where they can't stand in for the scorer's or for its result.
pub fn scorer(run: &AgentRun, score: &Score, answer: String) -> Scorers {
    let outputs =
        Input { path: Some("outputs".into()), from_run: Some(LocalRef { name: run.name_any() }), ..Input::default() };
    let inputs = score.inputs.iter().flatten().cloned().chain([outputs]);
    let spec = AgentRunSpec { command: score.command.clone(), inputs: Some(inputs.collect()), ..base(run, score) };
    let files = vec![("answer.txt", answer), ("expected.txt", score.expected.clone().unwrap_or_default())];
    Scorers { spec: workspace::adapt(run, spec), files, count: 1 }
}

pub fn math(run: &AgentRun, score: &Score, answer: String) -> Scorers {
    let command = ["sh", "-c", r#"exec python3 "$AGENTRUN_INPUT_DIR/verify_math.py""#].map(Into::into);
    let files = vec![
        ("verify_math.py", include_str!("math/verify_math.py").into()),
        ("notation.py", include_str!("math/notation.py").into()),
        ("tolerance.py", include_str!("math/tolerance.py").into()),
        ("answer.txt", answer),
        ("accepted.json", json!(Vec::from_iter(score.accepted())).to_string()),
    ];
    Scorers { spec: AgentRunSpec { command: Some(command.into()), ..base(run, score) }, files, count: 1 }
}

fn base(run: &AgentRun, score: &Score) -> AgentRunSpec {
    let own = run.state().resolved.as_ref().map(|resolved| resolved.sandbox.clone()).unwrap_or_default();
    let sandbox = match &score.profile_ref {
        Some(profile) => SandboxSpec { profile_ref: Some(profile.clone()), ..SandboxSpec::default() },
        None => SandboxSpec { profile_ref: None, settings: child::sandbox_beside(&own) },
    };
    AgentRunSpec { sandbox: Some(sandbox), on_interruption: Some(OnInterruption::Restart), ..AgentRunSpec::default() }
}

pub fn read(printed: &str) -> Result<f64, String> {
    let last = printed.trim().lines().last().unwrap_or_default().trim();
    let score = last.parse().ok().filter(|score| (0.0..=1.0).contains(score));
    let last = text::suffix(last, 200);
    score.ok_or_else(|| format!("The scorer's last line must be a number from 0 to 1, and is {last:?}."))
}
