//! Scores a run that has a result. Nothing here ever reaches the agent's pod.

mod text;

use agentrun_crds::{
    AgentRun, AgentRunSpec, Input, Limits, LocalRef, OnInterruption, Phase, RunResult, Score, ScoreMethod, labels,
};
use agentrun_protocol::journal;
use kube::ResourceExt;

use crate::child::{self, Parent};
use crate::conditions::SCORING;
use crate::context::{Context, Hindrance};
use crate::run;
use crate::store::Store;

pub const SCORER_FAILED: &str = "ScorerFailed";
/// An answer travels in the scorer's spec. Its conclusion is at its end, so that is what is kept.
const MAX_PASSED_ANSWER_BYTES: usize = 512 << 10;

/// Whether an ending is the agent's own doing. Any other says nothing about the agent, and gets no score.
pub fn counts(result: &RunResult) -> bool {
    let own_failures = [
        "CommandFailed",
        "ContextFull",
        "CostLimit",
        "Crashed",
        "DeadlineExceeded",
        "InvalidAnswer",
        "NoAnswer",
        "StepLimit",
        "TokenLimit",
        "WorkspaceFull",
    ];
    result.succeeded || own_failures.contains(&result.reason.as_str())
}

/// The settings, if the run is waiting for a score.
pub fn is_due(run: &AgentRun) -> Option<&Score> {
    let status = run.state();
    let unscored = status.score.is_none() && status.score_error.is_none() && !status.is_finished();
    run.spec.score.as_ref().filter(|_| unscored && status.result.as_ref().is_some_and(counts))
}

/// The score, or [`SCORER_FAILED`], or what it is waiting for.
pub async fn evaluate(context: &Context, run: &AgentRun, score: &Score) -> Result<f64, Hindrance> {
    let (answer, expected) = (whole_answer(context, run).await?, score.expected.as_deref().unwrap_or_default());
    match score.method {
        ScoreMethod::Exact => Ok(text::exact(&answer, expected).into()),
        ScoreMethod::Choice => match text::choice(expected) {
            Some(letter) => Ok((text::choice(&answer) == Some(letter)).into()),
            None => Err(Hindrance::blocked(SCORER_FAILED, "score.expected is not a letter.")),
        },
        ScoreMethod::Command if run.spec.cancel == Some(true) => {
            Err(Hindrance::blocked(SCORER_FAILED, "The scoring was cancelled."))
        }
        ScoreMethod::Command => {
            let parent = Parent::of(run).unwrap_or_default();
            // Each round of a batch's retries gets a scorer of its own, and not the failed one's journal.
            let round = run
                .annotations()
                .get(labels::UNIT)
                .and_then(|unit| unit.split_once('/'))
                .map_or("0", |(_, round)| round);
            let scorer =
                child::ensure(context, &parent.child(&format!("score-{round}"), spec(run, score, &answer))).await?;
            verdict(&scorer, &whole_answer(context, &scorer).await?)
        }
    }
}

async fn whole_answer(context: &Context, run: &AgentRun) -> Result<String, Hindrance> {
    let result = run.state().result.clone().unwrap_or_default();
    let (folder, mut from) = (run.state().data_path.as_deref().unwrap_or_default(), 0);
    if result.answer_truncated != Some(true) {
        return Ok(result.answer.unwrap_or_default());
    }
    loop {
        let records = journal::parse(&Store(context).page(folder, from).await?, from);
        let mut records = records.map_err(|error| Hindrance::blocked(SCORER_FAILED, error.to_string()))?;
        let last = records
            .pop()
            .ok_or_else(|| Hindrance::blocked(SCORER_FAILED, "The journal does not hold the whole answer."))?;
        match last.summary.outcome {
            Some(outcome) => return Ok(outcome.answer.unwrap_or_default()),
            None => from = last.seq + 1,
        }
    }
}

/// The agent's files go into a folder of their own, where they can't stand in for the scorer's or for its result.
fn spec(run: &AgentRun, score: &Score, answer: &str) -> AgentRunSpec {
    let file = |path: &str, text: &str| Input { path: Some(path.into()), text: Some(text.into()), ..Input::default() };
    let outputs =
        Input { path: Some("outputs".into()), from_run: Some(LocalRef { name: run.name_any() }), ..Input::default() };
    let end = &answer[answer.ceil_char_boundary(answer.len().saturating_sub(MAX_PASSED_ANSWER_BYTES))..];
    let mut inputs = score.inputs.clone().unwrap_or_default();
    inputs.extend([
        file("answer.txt", end),
        file("expected.txt", score.expected.as_deref().unwrap_or_default()),
        outputs,
    ]);
    AgentRunSpec {
        command: score.command.clone(),
        inputs: Some(inputs),
        sandbox: score
            .profile_ref
            .clone()
            .map(|profile| agentrun_crds::SandboxSpec { profile_ref: Some(profile), ..Default::default() }),
        limits: Some(Limits { deadline_seconds: Some(score.timeout_seconds.unwrap_or(600)), ..Limits::default() }),
        on_interruption: Some(OnInterruption::Restart),
        ..AgentRunSpec::default()
    }
}

/// A scorer that fails is never read as a score of zero: a missing library would then look like a bad model.
fn verdict(scorer: &AgentRun, printed: &str) -> Result<f64, Hindrance> {
    let (name, status) = (scorer.name_any(), scorer.state());
    let (reason, message) =
        (status.reason.as_deref().unwrap_or_default(), status.message.as_deref().unwrap_or_default());
    match status.phase {
        Some(Phase::Succeeded) => {
            let last = printed.trim().lines().last().unwrap_or_default().trim();
            let score = last.parse().ok().filter(|score| (0.0..=1.0).contains(score));
            score.ok_or_else(|| {
                Hindrance::blocked(
                    SCORER_FAILED,
                    format!("The scorer's last line must be a number from 0 to 1, and is {last:?}."),
                )
            })
        }
        Some(Phase::Failed) => {
            Err(Hindrance::blocked(SCORER_FAILED, format!("The scorer, {name}, failed as {reason}: {message}")))
        }
        _ if run::is_trouble(status) => {
            Err(Hindrance::blocked(reason, format!("AgentRun {name} is to score the run: {message}")))
        }
        _ => Err(Hindrance::blocked(SCORING, format!("AgentRun {name} is scoring the run."))),
    }
}
