//! The conversation, as a pure fold over journal events. A live attempt and a resumed one build it the same way.

mod consent;
mod next;
mod progress;
mod size;
mod user;

use agentrun_protocol::journal::{Event, Outcome, Summary};
use agentrun_protocol::message::{Reply, Task, ToolCall, ToolResult};
use agentrun_protocol::{Blame, Reason};

pub use self::consent::Consent;
pub use self::next::{Conclusion, Next};
pub use self::progress::{Pace, Progress};
pub use self::size::{BYTES_PER_TOKEN, Size};
use crate::{limits, tools};

#[derive(Clone, Debug, PartialEq)]
pub enum Turn {
    Reply(Reply),
    Result(ToolResult),
    Note(String),
}

#[derive(Debug, Default)]
pub struct Conversation {
    task: Option<Task>,
    /// Since the last compaction, whose text is then the first.
    turns: Vec<Turn>,
    compacted: bool,
    summary: Summary,
    size: Size,
    pace: Pace,
    progress: Progress,
    prose_replies: usize,
    prose: Option<String>,
    warnings: Vec<String>,
    instructions: Vec<String>,
    /// The prompts of forks that are among the turns, and not yet in the task.
    follow_ups: Vec<String>,
    /// What the user has said since the prompt, oldest first, whatever was compacted.
    messages: Vec<String>,
    /// Whether the last of those is what the model is to answer. In a fork it is the fork's prompt.
    answering: bool,
    consent: Consent,
}

impl Conversation {
    pub fn apply(&mut self, event: Event) {
        self.summary.apply(&event);
        let withheld = self.consent.is_withheld();
        self.consent.apply(&event);
        self.progress.acted |= match &event {
            Event::Reply(reply) => reply.calls.iter().any(tools::has_effects),
            Event::Started { .. } | Event::Decided { approved: true, .. } => true,
            _ => false,
        };
        match event {
            Event::Opened => self.progress.acted = false,
            Event::Restarted { blame, .. } => {
                let Self { summary, pace, progress: Progress { fork, inputs, set_back_by, .. }, .. } =
                    std::mem::take(self);
                let set_back_by = set_back_by.or((blame != Blame::Agent).then_some(blame));
                *self = Self {
                    summary,
                    pace,
                    progress: Progress { fork, inputs, set_back_by, ..Progress::default() },
                    ..Self::default()
                };
            }
            Event::Forked(fork) => self.progress.fork = Some(fork),
            Event::Inherited { event } => self.inherit(*event),
            Event::Continued { text } => {
                self.progress.continued = true;
                self.add_follow_up(text);
            }
            Event::Message { text, .. } => self.add_message(text),
            Event::Prepared(stats) => self.progress.inputs = Some(stats),
            Event::Started { .. } => self.progress.started_program = true,
            Event::Ending(outcome) => self.progress.ending = Some(outcome),
            Event::Task(task) => self.set_task(task),
            // A program keeps its own history.
            Event::Reply(reply) if self.progress.started_program => self.pace.usage = reply.usage,
            Event::Reply(reply) => self.add_reply(reply),
            Event::ToolResult(result) => {
                self.progress.ran_command |=
                    !withheld && self.unanswered_calls().first().is_some_and(tools::has_effects);
                self.add_time(result.duration_ms);
                self.add_result(result);
            }
            Event::Note { text } => {
                self.warnings.extend(text.starts_with(limits::MARK).then(|| text.clone()));
                self.add_note(text);
            }
            Event::Compacted { summary, .. } => {
                self.turns.clear();
                (self.size, self.compacted) = (self.task.as_ref().map(Size::of_task).unwrap_or_default(), true);
                self.add_note(summary);
            }
            _ => {}
        }
    }

    pub fn task(&self) -> Option<&Task> {
        self.task.as_ref()
    }

    pub fn consent(&self) -> &Consent {
        &self.consent
    }

    pub fn turns(&self) -> &[Turn] {
        &self.turns
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn pace(&self) -> Pace {
        self.pace
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// What the model last said in place of working. Text that the output limit cut short is not that.
    pub fn prose(&self) -> Option<&str> {
        self.prose.as_deref()
    }

    /// How many replies in a row have held no call, since the user last spoke.
    pub fn prose_replies(&self) -> usize {
        self.prose_replies
    }

    /// The notes about limits, from the run's start.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The results that outlive every compaction, oldest first.
    pub fn instructions(&self) -> &[String] {
        &self.instructions
    }

    /// The text of the last compaction, if the model has not replied since.
    pub fn fresh_summary(&self) -> Option<&str> {
        match self.turns.first() {
            Some(Turn::Note(text)) if self.compacted && self.last_reply().is_none() => Some(text),
            _ => None,
        }
    }

    /// The last reply's calls that have no result. Results come in the order of the calls.
    pub fn unanswered_calls(&self) -> &[ToolCall] {
        self.last_reply().and_then(|(reply, since)| reply.calls.get(results(since).count()..)).unwrap_or_default()
    }

    fn set_task(&mut self, task: Task) {
        self.follow_ups.clear();
        (self.size, self.task) = (Size::of_task(&task), Some(task));
    }

    /// It takes room like any turn, but is none of this run's steps, time, warnings or answers.
    fn inherit(&mut self, event: Event) {
        self.progress.inherited += 1;
        match event {
            Event::Task(task) => self.set_task(task),
            Event::Reply(reply) => {
                self.size.add_reply(&reply);
                self.turns.push(Turn::Reply(reply));
            }
            Event::ToolResult(result) => self.add_result(result),
            Event::Note { text } => self.add_note(text),
            Event::Continued { text } => self.add_follow_up(text),
            Event::Message { text, .. } => self.add_message(text),
            _ => {}
        }
    }

    fn add_reply(&mut self, reply: Reply) {
        let text = || whole_text(&reply).map(str::to_owned);
        self.prose = match reply.calls.as_slice() {
            [] => text().or(self.prose.take()),
            // Words beside a submission tend to be "I will submit now", so an earlier reply's come first.
            calls if calls.iter().all(|call| tools::submission(call).is_some()) => self.prose.take().or_else(text),
            _ => None,
        };
        self.prose_replies = if reply.calls.is_empty() { self.prose_replies + 1 } else { 0 };
        (self.pace.usage, self.pace.step_ms) = (reply.usage, 0);
        self.add_time(reply.duration_ms);
        self.progress.took_step = true;
        self.size.add_reply(&reply);
        self.turns.push(Turn::Reply(reply));
    }

    fn add_result(&mut self, result: ToolResult) {
        if self.unanswered_calls().first().is_some_and(tools::survives_compaction) && !result.is_error {
            self.instructions.retain(|known| *known != result.output);
            self.instructions.push(result.output.clone());
        }
        self.size.add_result(&result);
        self.turns.push(Turn::Result(result));
    }

    fn add_note(&mut self, text: String) {
        self.size.add_text(text.len());
        self.turns.push(Turn::Note(text));
    }

    fn add_time(&mut self, duration_ms: u64) {
        self.pace.step_ms = self.pace.step_ms.saturating_add(duration_ms);
        self.pace.total_ms = self.pace.total_ms.saturating_add(duration_ms);
    }

    /// The last reply, and the turns after it.
    fn last_reply(&self) -> Option<(&Reply, &[Turn])> {
        self.turns.iter().enumerate().rev().find_map(|(index, turn)| match turn {
            Turn::Reply(reply) => Some((reply, &self.turns[index + 1..])),
            _ => None,
        })
    }
}

pub fn can_submit(task: &Task) -> bool {
    task.tools.iter().any(|tool| tool.name == "submit")
}

fn whole_text(reply: &Reply) -> Option<&str> {
    Some(reply.text.trim()).filter(|text| !text.is_empty() && !reply.truncated)
}

fn results(turns: &[Turn]) -> impl Iterator<Item = &ToolResult> {
    turns.iter().filter_map(|turn| if let Turn::Result(result) = turn { Some(result) } else { None })
}

/// It has no blame yet, and so no score: see [`Outcome::by`].
pub fn failed(reason: Reason, message: impl Into<String>) -> Outcome {
    Outcome { reason, message: message.into(), ..Outcome::default() }
}

pub fn succeeded(reason: Reason, message: impl Into<String>, answer: Option<String>) -> Outcome {
    Outcome { succeeded: true, answer, ..failed(reason, message).by(Blame::Agent) }
}

#[cfg(test)]
mod tests;
