//! Scores a run that has a result. Nothing here ever reaches the agent's pod.

mod command;
mod judge;
mod text;
mod workspace;

use agentrun_crds::{AgentRun, AgentRunSpec, Cause, Limits, Phase, Progress, Reason, RunResult, Score, ScoreMethod};
use agentrun_protocol::journal;
use kube::ResourceExt;

use crate::child::{self, Parent};
use crate::context::{Context, Hindrance};
use crate::run;
use crate::store::Store;

/// From a scorer's answer to its score, or to what is wrong with it.
type Read = fn(&str) -> Result<f64, String>;

#[derive(Clone, Debug)]
pub struct Scoring {
    /// The score, or [`Reason::ScorerFailed`], or what it is waiting for.
    pub verdict: Result<f64, Cause>,
    pub spent: Option<Progress>,
}

/// The settings, if the run is waiting for a score.
pub fn is_due(run: &AgentRun) -> Option<&Score> {
    let status = run.state();
    let unscored = status.score.is_none() && status.score_error.is_none() && !status.is_finished();
    run.spec
        .score
        .as_ref()
        .filter(|_| unscored && status.result.as_ref().is_some_and(RunResult::is_agents) && !workspace::is_lost(run))
}

pub async fn evaluate(context: &Context, run: &AgentRun, score: &Score) -> kube::Result<Scoring> {
    let mut spent = None;
    let verdict = Hindrance::split(verdict(context, run, score, &mut spent).await)?;
    Ok(Scoring { verdict, spent })
}

async fn verdict(
    context: &Context,
    run: &AgentRun,
    score: &Score,
    spent: &mut Option<Progress>,
) -> Result<f64, Hindrance> {
    let (answer, expected) = (whole_answer(context, run).await?, score.expected.as_deref().unwrap_or_default());
    let (specs, read): (_, Read) = match score.method {
        ScoreMethod::Exact => return Ok(text::exact(&answer, expected).into()),
        ScoreMethod::Choice => {
            let letter = text::choice(expected).ok_or_else(|| failure("score.expected is not a letter."))?;
            return Ok((text::choice(&answer) == Some(letter)).into());
        }
        ScoreMethod::Math | ScoreMethod::Judge if answer.trim().is_empty() => return Ok(0.0),
        _ if run.spec.cancel == Some(true) => return Err(failure("The scoring was cancelled.")),
        ScoreMethod::Math => (vec![command::math(run, score, &answer)], command::read),
        ScoreMethod::Command if workspace::is_destroyed(run) => return Ok(0.0),
        ScoreMethod::Command => (vec![workspace::adapt(run, command::spec(run, score, &answer))], command::read),
        ScoreMethod::Judge => (judge::specs(run, score, &answer), judge::read),
    };
    let scorers = start(context, run, score, specs).await?;
    // All end before any is read, so that what they spent is known even if one has failed.
    scorers.iter().try_for_each(has_ended)?;
    *spent = judge::spent(&scorers);
    let mut sum = 0.0;
    for scorer in &scorers {
        // A scorer that fails is never read as zero: a missing library would then look like a bad model.
        if scorer.state().phase != Some(Phase::Succeeded) {
            let Cause { reason, message } = run::shown(scorer.state());
            return Err(failure(format!("The scorer, {}, failed as {reason}: {message}", scorer.name_any())));
        }
        sum += read(&whole_answer(context, scorer).await?).map_err(failure)?;
    }
    Ok(sum / scorers.len() as f64)
}

fn failure(message: impl Into<String>) -> Hindrance {
    Hindrance::blocked(Reason::ScorerFailed, message)
}

async fn start(
    context: &Context,
    run: &AgentRun,
    score: &Score,
    specs: Vec<AgentRunSpec>,
) -> Result<Vec<AgentRun>, Hindrance> {
    let parent = Parent::of(run).unwrap_or_default();
    // Each round of a batch's retries gets scorers of its own, and not the failed ones' journals.
    let round = crate::batch::place(run).map_or(0, |(_, round)| round);
    let limits = Limits { deadline_seconds: Some(score.timeout_seconds.unwrap_or(600)), ..Limits::default() };
    let scorers = specs.into_iter().enumerate().map(async |(index, spec)| {
        let spec = AgentRunSpec { limits: Some(limits.clone()), ..spec };
        child::ensure(context, &parent.child(&format!("score-{round}-{index}"), spec)).await
    });
    futures::future::try_join_all(scorers).await
}

fn has_ended(scorer: &AgentRun) -> Result<(), Hindrance> {
    let (name, status) = (scorer.name_any(), scorer.state());
    let Cause { reason, message } = run::shown(status);
    if status.is_finished() {
        Ok(())
    } else if run::is_trouble(status) {
        Err(Hindrance::blocked(reason, format!("AgentRun {name} is to score the run: {message}")))
    } else {
        Err(Hindrance::blocked(Reason::Scoring, format!("AgentRun {name} is scoring the run.")))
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
        let last = records.map_err(|error| failure(error.to_string()))?.pop();
        let last = last.ok_or_else(|| failure("The journal does not hold the whole answer."))?;
        match last.summary.outcome {
            Some(outcome) => return Ok(outcome.answer.unwrap_or_default()),
            None => from = last.seq + 1,
        }
    }
}
