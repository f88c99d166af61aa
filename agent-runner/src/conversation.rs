//! The conversation, as a pure fold over journal events. A live attempt and a resumed one build it the same way.

use agentrun_protocol::journal::{Event, Outcome, Summary};
use agentrun_protocol::message::{Reply, Task, ToolCall, ToolResult};

use crate::tools;

/// This many replies in a row without a call end the run.
const MAX_PROSE_REPLIES: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Turn {
    Reply(Reply),
    Result(ToolResult),
    Note(String),
}

/// What has to happen next.
#[derive(Debug, PartialEq)]
pub enum Next {
    SetTask,
    AskModel,
    /// `cut_short` means that the output limit fell within this call.
    Call {
        call: ToolCall,
        cut_short: bool,
    },
    Remind {
        cut_short: bool,
    },
    End(Outcome),
}

#[derive(Debug, Default)]
pub struct Conversation {
    task: Option<Task>,
    turns: Vec<Turn>,
    summary: Summary,
}

impl Conversation {
    pub fn apply(&mut self, event: Event) {
        self.summary.apply(&event);
        match event {
            Event::Task(task) => self.task = Some(task),
            Event::Reply(reply) => self.turns.push(Turn::Reply(reply)),
            Event::ToolResult(result) => self.turns.push(Turn::Result(result)),
            Event::Note { text } => self.turns.push(Turn::Note(text)),
            _ => {}
        }
    }

    pub fn task(&self) -> Option<&Task> {
        self.task.as_ref()
    }

    pub fn turns(&self) -> &[Turn] {
        &self.turns
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    pub fn next(&self) -> Next {
        if let Some(outcome) = &self.summary.outcome {
            return Next::End(outcome.clone());
        }
        if self.task.is_none() {
            return Next::SetTask;
        }
        let Some((reply, since)) = self.last_reply() else { return Next::AskModel };
        if let [call, later @ ..] = self.unanswered_calls() {
            return Next::Call { call: call.clone(), cut_short: reply.truncated && later.is_empty() };
        }
        let accepted = reply.calls.iter().zip(results(since)).filter(|(_, result)| !result.is_error);
        if let Some(answer) = accepted.filter_map(|(call, _)| tools::submission(call).flatten()).last() {
            return Next::End(succeeded("Submitted", "The model submitted an answer.", answer));
        }
        if !reply.calls.is_empty() || !since.is_empty() {
            return Next::AskModel;
        }
        if self.replies().rev().take_while(|reply| reply.calls.is_empty()).count() < MAX_PROSE_REPLIES {
            return Next::Remind { cut_short: reply.truncated };
        }
        Next::End(self.ending_in_prose())
    }

    /// The last reply's calls that have no result. Results come in the order of the calls.
    pub fn unanswered_calls(&self) -> &[ToolCall] {
        self.last_reply().and_then(|(reply, since)| reply.calls.get(results(since).count()..)).unwrap_or_default()
    }

    /// Text that the output limit cut short is no answer: a limit is never a success.
    fn ending_in_prose(&self) -> Outcome {
        let whole_prose = self.replies().rev().filter(|reply| reply.calls.is_empty() && !reply.truncated);
        match whole_prose.map(|reply| reply.text.trim()).find(|text| !text.is_empty()) {
            Some(text) => succeeded("Answered", "The model answered in prose, without calling submit.", text.into()),
            None if self.last_reply().is_some_and(|(reply, _)| reply.truncated) => {
                failed("NoAnswer", "The output limit cut the model's replies short. Raise model.maxOutputTokens.")
            }
            None => failed("NoAnswer", "The model's replies held neither text nor a tool call."),
        }
    }

    fn replies(&self) -> impl DoubleEndedIterator<Item = &Reply> {
        self.turns.iter().filter_map(|turn| if let Turn::Reply(reply) = turn { Some(reply) } else { None })
    }

    /// The last reply, and the turns after it.
    fn last_reply(&self) -> Option<(&Reply, &[Turn])> {
        self.turns.iter().enumerate().rev().find_map(|(index, turn)| match turn {
            Turn::Reply(reply) => Some((reply, &self.turns[index + 1..])),
            _ => None,
        })
    }
}

fn results(turns: &[Turn]) -> impl Iterator<Item = &ToolResult> {
    turns.iter().filter_map(|turn| if let Turn::Result(result) = turn { Some(result) } else { None })
}

fn succeeded(reason: &str, message: &str, answer: String) -> Outcome {
    Outcome {
        succeeded: true,
        reason: reason.into(),
        message: message.into(),
        answer: Some(answer),
        ..Outcome::default()
    }
}

pub fn failed(reason: &str, message: impl Into<String>) -> Outcome {
    Outcome { succeeded: false, reason: reason.into(), message: message.into(), ..Outcome::default() }
}

#[cfg(test)]
mod tests;
