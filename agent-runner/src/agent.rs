//! The loop: ask the model, run its calls, and journal both.

use std::time::Instant;

use agentrun_protocol::assignment::Assignment;
use agentrun_protocol::client::Client;
use agentrun_protocol::journal::{Event, Outcome};
use agentrun_protocol::message::{Reply, ToolCall, ToolResult};
use anyhow::{Context, Result};

use crate::conversation::{Next, failed};
use crate::journal::Journal;
use crate::sandbox::Sandbox;
use crate::tools::{self, Output, Toolbox};
use crate::{model, prompts};

pub struct Agent<'a> {
    pub assignment: &'a Assignment,
    pub spec: &'a agentrun_protocol::assignment::Agent,
    pub client: &'a Client,
    pub sandbox: &'a Sandbox,
    pub journal: &'a mut Journal,
}

impl Agent<'_> {
    /// Goes on from wherever the journal stands. An error is the platform's fault, and ends only this attempt.
    pub async fn run(mut self) -> Result<Outcome> {
        let toolbox = match Toolbox::new(self.client, self.spec).await? {
            Ok(toolbox) => toolbox,
            Err(outcome) => return Ok(outcome),
        };
        let mut session = model::Session::new(self.client, &self.spec.model);
        self.report_interruption();
        loop {
            match self.journal.conversation().next() {
                Next::SetTask => self.journal.append(Event::Task(prompts::task(self.assignment, self.spec, &toolbox))),
                Next::AskModel => {
                    if let Some(outcome) = self.step(&mut session).await? {
                        return Ok(outcome);
                    }
                }
                Next::Call { call, cut_short: false } => self.call(&toolbox, call).await?,
                Next::Call { call, cut_short: true } => self.answer(call, Output::error(prompts::CALL_CUT_SHORT), 0),
                Next::Remind { cut_short } => {
                    let text = if cut_short { prompts::REPLY_CUT_SHORT } else { prompts::REMINDER };
                    self.journal.append(Event::Note { text: text.into() });
                }
                Next::End(outcome) => return Ok(outcome),
            }
        }
    }

    /// The only way to the model: checks the limits, calls, meters and journals. An outcome ends the run.
    async fn step(&mut self, session: &mut model::Session<'_>) -> Result<Option<Outcome>> {
        let conversation = self.journal.conversation();
        let (steps, max_steps) = (conversation.summary().steps, self.assignment.controls.limits.max_steps);
        if steps >= max_steps {
            let message = format!("The model gave no answer within limits.maxSteps ({max_steps}).");
            return Ok(Some(failed("StepLimit", message)));
        }
        let task = conversation.task().context("the conversation has no task")?;
        let start = Instant::now();
        let reply = match session.complete(task, conversation.turns()).await {
            Ok(reply) => Reply { duration_ms: elapsed_ms(start), ..reply },
            Err(model::Error::Platform(error)) => return Err(error).context("can't call the model"),
            Err(error) => return Ok(Some(failed("ModelError", error.to_string()))),
        };
        let (usage, calls) = (reply.usage, reply.calls.len());
        tracing::info!(step = steps + 1, calls, usage.input_tokens, usage.output_tokens, reply.duration_ms, "reply");
        self.journal.append(Event::Reply(reply));
        Ok(None)
    }

    async fn call(&mut self, toolbox: &Toolbox, call: ToolCall) -> Result<()> {
        // With the reply and all earlier results stored, a later attempt knows the one call that may have begun.
        self.journal.durable().await?;
        let start = Instant::now();
        let Assignment { workspace, controls, .. } = self.assignment;
        let context = tools::Context { sandbox: self.sandbox, workspace, limits: &controls.limits };
        let output = toolbox.run(&call, &context).await?;
        self.answer(call, output, elapsed_ms(start));
        Ok(())
    }

    /// Answers the calls that an earlier attempt left open, so that no command runs twice.
    fn report_interruption(&mut self) {
        let conversation = self.journal.conversation();
        if !matches!(conversation.next(), Next::Call { call, .. } if tools::has_effects(&call)) {
            return;
        }
        for (index, call) in conversation.unanswered_calls().to_vec().into_iter().enumerate() {
            self.answer(call, Output::error(if index == 0 { prompts::INTERRUPTED } else { prompts::NOT_RUN }), 0);
        }
    }

    fn answer(&mut self, call: ToolCall, Output { text, is_error, images }: Output, duration_ms: u64) {
        tracing::info!(tool = call.name, is_error, duration_ms, "result");
        self.journal.append(Event::ToolResult(ToolResult {
            call_id: call.id,
            output: text,
            is_error,
            images,
            duration_ms,
        }));
    }
}

fn elapsed_ms(start: Instant) -> u64 {
    start.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
}
