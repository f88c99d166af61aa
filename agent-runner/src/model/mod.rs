//! Calls to a model. Nothing outside this module knows a provider's format.

mod chat;
mod error;
mod retry;
mod sse;

use std::collections::HashSet;

use agentrun_protocol::assignment::Model;
use agentrun_protocol::client::Client;
use agentrun_protocol::message::{Reply, Task, ToolCall};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;

pub use self::error::Error;
use crate::conversation::Turn;

/// The most text, reasoning and arguments in one reply: about half a million tokens.
const MAX_REPLY_BYTES: usize = 2 << 20;
const MAX_ERROR_BODY_BYTES: usize = 64 << 10;

struct Request<'a> {
    pub model: &'a Model,
    pub task: &'a Task,
    pub turns: &'a [Turn],
}

/// Builds a reply from one protocol's events.
trait Decoder: Default {
    /// Takes the data of one event, and says whether it was the last.
    fn push(&mut self, data: &str) -> Result<bool, Error>;

    /// Fails unless the events made a whole reply.
    fn finish(self) -> Result<Reply, Error>;
}

/// One attempt's calls to its model.
pub struct Session<'a> {
    client: &'a Client,
    model: &'a Model,
}

impl<'a> Session<'a> {
    pub fn new(client: &'a Client, model: &'a Model) -> Self {
        Self { client, model }
    }

    /// One whole reply, after as many tries as it deserves.
    pub async fn complete(&mut self, task: &Task, turns: &[Turn]) -> Result<Reply, Error> {
        let request = Request { model: self.model, task, turns };
        let body = Bytes::from(chat::encode(&request).map_err(|error| Error::Platform(error.into()))?);
        let mut reply = retry::with_backoff(|| exchange::<chat::Stream>(self.client, body.clone())).await?;
        // vLLM reports a call that met the limit as complete.
        reply.truncated |= self.model.max_output_tokens.is_some_and(|max| reply.usage.output_tokens >= max);
        make_ids_unique(&mut reply.calls, turns);
        Ok(reply)
    }
}

async fn exchange<D: Decoder>(client: &Client, request: Bytes) -> Result<Reply, Error> {
    let (head, body) = client.model(request).await?.into_parts();
    if !head.status.is_success() {
        // The status says enough if the body can't be had.
        let body = read_whole(body, MAX_ERROR_BODY_BYTES).await.unwrap_or_default();
        return Err(Error::from_response(head.status, &head.headers, &body));
    }
    let mut decoder = D::default();
    // Some servers send errors, or ignore `stream`, in a plain body with status 200.
    if head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json")) {
        decoder.push(&read_whole(body, sse::MAX_EVENT_BYTES).await?)?;
    } else {
        read_events(body, &mut decoder).await?;
    }
    decoder.finish()
}

async fn read_whole(body: Incoming, max_bytes: usize) -> Result<String, Error> {
    let body = Limited::new(body, max_bytes).collect().await;
    let body = body.map_err(|error| Error::transient(format!("can't read the provider's answer: {error}")))?;
    Ok(String::from_utf8_lossy(&body.to_bytes()).into_owned())
}

/// A broken connection counts as the end: the decoder knows whether the reply was whole by then.
async fn read_events(mut body: Incoming, decoder: &mut impl Decoder) -> Result<(), Error> {
    let mut parser = sse::Parser::default();
    while let Some(Ok(frame)) = body.frame().await {
        let Some(bytes) = frame.data_ref() else { continue };
        for data in parser.push(bytes)? {
            if decoder.push(&data)? {
                return Ok(());
            }
        }
    }
    parser.finish().map_or(Ok(()), |data| decoder.push(&data).map(drop))
}

/// Servers send empty and repeated ids, and then refuse them in the history.
fn make_ids_unique(calls: &mut [ToolCall], history: &[Turn]) {
    let earlier = history.iter().flat_map(|turn| if let Turn::Reply(reply) = turn { &reply.calls[..] } else { &[] });
    let mut used: HashSet<String> = earlier.map(|call| call.id.clone()).collect();
    for call in calls {
        let mut number = used.len();
        while call.id.is_empty() || !used.insert(call.id.clone()) {
            number += 1;
            call.id = format!("call{number:05}");
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn ids_become_unique_and_good_ones_are_kept(replies in vec(vec("(|a|b|call0000[1-6])", 0..4), 0..5)) {
            let (mut history, mut seen) = (Vec::new(), HashSet::new());
            for ids in replies {
                let mut calls: Vec<_> =
                    ids.iter().map(|id| ToolCall { id: id.clone(), ..ToolCall::default() }).collect();
                make_ids_unique(&mut calls, &history);
                for (call, sent) in calls.iter().zip(ids) {
                    prop_assert!(call.id == sent || sent.is_empty() || seen.contains(&sent));
                    prop_assert!(!call.id.is_empty() && seen.insert(call.id.clone()));
                }
                history.push(Turn::Reply(Reply { calls, ..Reply::default() }));
            }
        }
    }
}
