//! A fork's opening: its parent's conversation, copied into its own journal, and then its prompt.

use std::collections::HashMap;
use std::ops::ControlFlow::{Break, Continue};

use agentrun_protocol::Reason;
use agentrun_protocol::client::{self, Client};
use agentrun_protocol::journal::Event;
use agentrun_protocol::message::{Task, ToolResult};
use anyhow::Result;

use super::{Agent, Flow, step};
use crate::conversation::{Conversation, Turn, failed};
use crate::{journal, prompts};

impl Agent<'_> {
    /// The parent has ended, so every attempt makes the same events, and adds those that the journal lacks.
    pub(super) async fn inherit(&mut self) -> Flow {
        let progress = self.journal.conversation().progress();
        let Some(inheritance) = self.spec.inheritance.filter(|_| !progress.continued) else { return Ok(Continue(())) };
        let (copied, Some(own)) = (progress.inherited, self.own_task()) else {
            return Ok(Break(step::task_too_long()));
        };
        let text = prompts::continuation(&own.user, &self.attempt.assignment.workspace);
        let events = match read(self.attempt.client)
            .await?
            .and_then(|parent| events(&parent, own, inheritance.same_model))
        {
            Ok(events) => events,
            Err(why) => return Ok(Break(failed(Reason::InputFailed, format!("spec.forkFrom.conversation: {why}")))),
        };
        let inherited = events.into_iter().skip(copied).map(|event| Event::Inherited { event: event.into() });
        for event in inherited.chain([Event::Continued { text }]) {
            if !journal::fits(&event) {
                return Ok(Break(step::task_too_long()));
            }
            self.journal.append(event);
        }
        Ok(Continue(()))
    }
}

/// Page by page, since the fold forgets what was compacted, and the whole may not fit in memory.
async fn read(client: &Client) -> Result<Result<Conversation, String>> {
    let (mut parent, mut from) = (Conversation::default(), 0);
    while parent.summary().outcome.is_none() {
        let page = match client.read_parent_page(from).await {
            Err(error @ (client::Error::Refused(_) | client::Error::Journal(_))) => return Ok(Err(error.to_string())),
            page => page?,
        };
        if page.is_empty() {
            return Ok(Err("the parent's journal is gone".into()));
        }
        from += page.len() as u64;
        page.into_iter().flat_map(|record| record.entries).for_each(|entry| parent.apply(entry.event));
    }
    Ok(Ok(parent))
}

/// What the parent's model could last see, under the fork's own system prompt and tools, and with no call left open.
fn events(parent: &Conversation, own: Task, same_model: bool) -> Result<Vec<Event>, String> {
    let earlier = parent.task().ok_or("the parent ended before its conversation began")?;
    // An unchanged opening keeps the provider's cache. Signed reasoning is refused after any other.
    let unchanged = own.tools == earlier.tools && prompts::are_alike(&own.system, &earlier.system);
    let task = if unchanged { earlier.clone() } else { Task { user: earlier.user.clone(), ..own } };

    let open = parent.unanswered_calls().iter().map(|call| {
        let output = if parent.consent().is_withheld() { prompts::LEFT_HELD } else { prompts::LEFT_OPEN }.into();
        Turn::Result(ToolResult { call_id: call.id.clone(), output, is_error: true, ..ToolResult::default() })
    });
    // One provider's ids may be malformed for another.
    let mut ids = HashMap::new();
    let mut rename = |id: &mut String| {
        let fresh = format!("call{:05}", ids.len());
        if !same_model {
            id.clone_from(ids.entry(id.clone()).or_insert(fresh));
        }
    };
    let turns = parent.turns().iter().cloned().chain(open).map(|turn| match turn {
        Turn::Reply(mut reply) => {
            if !(same_model && unchanged) {
                reply.replay.take();
            }
            reply.calls.iter_mut().for_each(|call| rename(&mut call.id));
            Event::Reply(reply)
        }
        Turn::Result(mut result) => {
            rename(&mut result.call_id);
            Event::ToolResult(result)
        }
        Turn::Note(text) if parent.is_follow_up(&text) => Event::Continued { text },
        // Its id was one of the parent's inbox.
        Turn::Note(text) if parent.is_message(&text) => Event::Message { id: 0, text },
        Turn::Note(text) => Event::Note { text },
    });
    Ok([Event::Task(task)].into_iter().chain(turns).collect())
}

#[cfg(test)]
mod tests {
    use agentrun_protocol::message::{Reply, ToolCall};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_providers_own_data_goes_back_only_to_the_same_model_after_the_same_opening() {
        let task = |system: &str| Task { system: system.into(), ..Task::default() };
        let calls = vec![ToolCall { id: "functions.bash:0".into(), ..ToolCall::default() }];
        let mut parent = Conversation::default();
        parent.apply(Event::Task(task("Be brief.")));
        parent.apply(Event::Reply(Reply { calls, replay: json!(["signed"]), ..Reply::default() }));
        for (system, same_model, replayed, id) in [
            ("Be brief.", true, true, "functions.bash:0"),
            ("Be thorough.", true, false, "functions.bash:0"),
            ("Be brief.", false, false, "call00000"),
        ] {
            let events = events(&parent, task(system), same_model).unwrap();
            let [Event::Task(opening), Event::Reply(reply), Event::ToolResult(closed)] = &events[..] else {
                panic!("{events:?}")
            };
            assert_eq!((&*opening.system, !reply.replay.is_null()), (system, replayed));
            assert_eq!((&*reply.calls[0].id, &*closed.call_id, closed.is_error), (id, id, true));
        }
    }
}
