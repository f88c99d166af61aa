//! Calling the model: for its next step, or for a summary when its context is full.

use std::ops::ControlFlow::{Break, Continue};

use agentrun_protocol::journal::{Event, Outcome};
use agentrun_protocol::message::{Reply, Task, Usage};
use agentrun_protocol::{Blame, Reason};
use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{Agent, Flow};
use crate::conversation::{Turn, failed};
use crate::{compaction, journal, limits, model, prompts};

impl Agent<'_> {
    pub(super) async fn step(&mut self) -> Flow {
        self.shell_differs = false;
        let (limits, now) = (self.attempt.controls.limits(), Timestamp::now());
        if let Some(outcome) = limits::reached(&limits, self.journal.conversation(), now) {
            return Ok(Break(outcome));
        }
        if std::mem::take(&mut self.restarted) {
            self.note(prompts::restarted(self.attempt.interruption()));
        }
        for warning in limits::warnings(&limits, self.journal.conversation(), now) {
            self.note(warning);
        }
        if self.journal.conversation().size().is_full(self.spec.model.context_tokens) {
            return self.compact().await;
        }
        match self.meter.step(self.journal).await? {
            Break(outcome) => return Ok(Break(outcome)),
            Continue(Ok(())) => {}
            Continue(Err(model::Error::ContextFull(_))) => return self.compact().await,
            Continue(Err(model::Error::TooLarge(why))) => {
                // The limit is not the model's, so it is not the agent's doing if compacting doesn't help.
                return Ok(self.compact().await?.map_break(|outcome| match outcome.reason {
                    Reason::ContextFull => failed(Reason::ModelError, why).by(Blame::Provider),
                    _ => outcome,
                }));
            }
            Continue(Err(error)) => {
                return Ok(Break(failed(Reason::ModelError, error.to_string()).by(Blame::Provider)));
            }
        }
        Ok(Continue(()))
    }

    pub(super) fn task(&self) -> Result<&Task> {
        self.journal.conversation().task().context("the conversation has no task")
    }

    /// Every pass either follows a new step or halves the text of the one before, so this can't go on for ever.
    async fn compact(&mut self) -> Flow {
        let conversation = self.journal.conversation();
        if !(conversation.progress().took_step || conversation.progress().continued) {
            return Ok(Break(task_too_long()));
        }
        if self.spec.stop_when_context_is_full {
            let message = "The conversation outgrew the model's context, and agent.onContextFull is Stop.";
            return Ok(Break(failed(Reason::ContextFull, message).by(Blame::Agent)));
        }
        let (text, usage) = match conversation.fresh_summary().map(compaction::halved) {
            Some(None) => return Ok(Break(task_too_long())),
            Some(Some(half)) => (half, Usage::default()),
            None => match self.summarise().await? {
                Break(outcome) => return Ok(Break(outcome)),
                Continue(summary) => summary,
            },
        };
        let steps = self.journal.conversation().turns().iter().filter(|turn| matches!(turn, Turn::Reply(_))).count();
        tracing::info!(steps, bytes = text.len(), "compacted");
        if let Some(task) = self.journal.conversation().extended_task().map(Event::Task) {
            if !journal::fits(&task) {
                return Ok(Break(task_too_long()));
            }
            self.journal.append(task);
        }
        self.journal.append(Event::Compacted { summary: text, usage });
        Ok(Continue(()))
    }

    async fn summarise(&mut self) -> Flow<(String, Usage)> {
        let mut room = compaction::room(self.journal.conversation(), self.spec.model.context_tokens);
        let reply = loop {
            let request = compaction::request(self.journal.conversation(), room);
            match self.meter.ask(self.journal, Some(&request)).await? {
                Break(outcome) => return Ok(Break(outcome)),
                Continue(Ok(reply)) => break reply,
                Continue(Err(model::Error::ContextFull(_) | model::Error::TooLarge(_)))
                    if room / 2 >= 4 * compaction::MIN_BYTES =>
                {
                    room /= 2
                }
                // The window has no room for a summary, so a digest is the most that this model can have.
                Continue(Err(model::Error::ContextFull(_))) => break Reply::default(),
                Continue(Err(error)) => {
                    let message = format!("The conversation could not be summarised: {error}");
                    return Ok(Break(failed(Reason::ModelError, message).by(Blame::Provider)));
                }
            }
        };
        let summary = Some(reply.text.trim()).filter(|text| !text.is_empty());
        Ok(Continue((compaction::replacement(self.journal.conversation(), summary, room), reply.usage)))
    }
}

pub(super) fn task_too_long() -> Outcome {
    let message = "The task leaves no room in the model's context. Move long text from the prompt into inputs, \
        lower model.maxOutputTokens, or use a larger context (model.contextTokens, and the server's own setting).";
    failed(Reason::ContextFull, message).by(Blame::Agent)
}
