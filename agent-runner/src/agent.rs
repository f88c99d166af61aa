//! The loop: ask the model, run its calls, and journal both.

mod call;
mod chat;
mod inherit;
mod shell;
mod step;

use std::ops::ControlFlow::{self, Break, Continue};

use agentrun_protocol::journal::{Event, Outcome};
use agentrun_protocol::message::Task;
use agentrun_protocol::patterns::Patterns;
use agentrun_protocol::{Blame, Reason, assignment};
use anyhow::Result;

use self::shell::Shell;
use crate::conversation::{Conclusion, Next, failed, succeeded};
use crate::journal::{self, Journal};
use crate::meter::{Flow, Meter};
use crate::tools::{Output, Toolbox};
use crate::work::Attempt;
use crate::{answer, prompts};

struct Agent<'a> {
    attempt: Attempt<'a>,
    spec: &'a assignment::Agent,
    journal: &'a mut Journal,
    toolbox: Toolbox,
    meter: Meter<'a>,
    /// The model has yet to hear that its shell was lost with an earlier attempt.
    restarted: bool,
    /// Set if calls are held for a decision.
    patterns: Option<Patterns>,
    shell: Shell,
    /// The open calls were written for a shell whose directory or variables went with an earlier attempt.
    shell_differs: bool,
}

/// Goes on from wherever the journal stands. It may be dropped at any point.
pub async fn run(attempt: Attempt<'_>, spec: &assignment::Agent, journal: &mut Journal) -> Result<Outcome> {
    let toolbox = match Toolbox::new(attempt.client, spec).await? {
        Ok(toolbox) => toolbox,
        Err(outcome) => return Ok(outcome),
    };
    let patterns = match spec.approval.as_deref().map(Patterns::compile).transpose() {
        Ok(patterns) => patterns,
        Err(message) => return Ok(failed(Reason::InvalidSpec, message).by(Blame::User)),
    };
    let meter = Meter::new(attempt.client, &spec.model, attempt.controls);
    let restarted = journal.conversation().progress().ran_command;
    let mut agent = Agent {
        attempt,
        spec,
        journal,
        toolbox,
        meter,
        restarted,
        patterns,
        shell: Shell::default(),
        shell_differs: false,
    };
    if let Break(outcome) = agent.inherit().await? {
        return Ok(outcome);
    }
    agent.resume_calls();
    loop {
        if let Break(outcome) = agent.advance().await? {
            return Ok(outcome);
        }
    }
}

impl Agent<'_> {
    async fn advance(&mut self) -> Flow {
        if let Some(outcome) = self.attempt.sandbox.ending() {
            return Ok(Break(outcome));
        }
        match self.journal.conversation().next(self.spec.interactive) {
            Next::SetTask => return Ok(self.set_task()),
            Next::AskModel => return self.step().await,
            Next::Conclude(conclusion) => return self.conclude(conclusion).await,
            Next::Listen => return self.listen().await,
            Next::EndTurn { last_chance } => self.end_turn(last_chance),
            Next::Call { call, cut_short: false } => self.call(call).await?,
            Next::Call { call, cut_short: true } => self.answer(call, Output::error(prompts::CALL_CUT_SHORT), 0),
            Next::Remind { cut_short: true } => self.note(prompts::REPLY_CUT_SHORT),
            Next::Remind { cut_short: false } => self.note(prompts::reminder(self.task()?, self.spec)),
        }
        Ok(Continue(()))
    }

    fn set_task(&mut self) -> ControlFlow<Outcome> {
        let Some(task) = self.own_task().map(Event::Task).filter(journal::fits) else {
            return Break(step::task_too_long());
        };
        self.journal.append(task);
        Continue(())
    }

    fn own_task(&self) -> Option<Task> {
        let inputs = self.journal.conversation().progress().inputs.as_ref();
        prompts::task(&self.attempt.assignment.workspace, inputs, self.spec, &self.toolbox)
    }

    async fn conclude(&mut self, conclusion: Conclusion) -> Flow {
        let (submitted, last_chance, cut_short, given) = match conclusion {
            Conclusion::Submitted(given) => (true, false, false, given),
            Conclusion::Prose { last_chance, cut_short } => (false, last_chance, cut_short, None),
        };
        let (reason, message) = match submitted {
            true => (Reason::Submitted, "The model submitted its work."),
            false => (Reason::Answered, "The model answered without calling submit."),
        };
        let file_only = self.spec.answer_from_file;
        let (given, prose) = if file_only { (None, None) } else { (given, self.journal.conversation().prose()) };
        Ok(Break(match answer::find(self.attempt, &self.toolbox, given, prose).await? {
            Ok(None) if cut_short => {
                failed(Reason::NoAnswer, "The output limit cut the model's replies short. Raise model.maxOutputTokens.")
                    .by(Blame::Agent)
            }
            Ok(None) if !submitted && file_only => {
                failed(Reason::NoAnswer, "The model stopped without writing answer.txt.").by(Blame::Agent)
            }
            Ok(None) if !submitted => {
                failed(Reason::NoAnswer, "The model's replies held neither text nor a tool call.").by(Blame::Agent)
            }
            Ok(answer) => succeeded(reason, message, answer),
            Err(misfit) if last_chance => {
                failed(Reason::InvalidAnswer, format!("The last answer was refused. {misfit}")).by(Blame::Agent)
            }
            Err(misfit) => {
                self.note(prompts::not_accepted(&misfit));
                return Ok(Continue(()));
            }
        }))
    }

    fn note(&mut self, text: impl Into<String>) {
        self.journal.append(Event::Note { text: text.into() });
    }
}
