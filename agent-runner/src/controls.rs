//! What may change while an attempt is at work: its limits, and whether it has to stop.

use std::time::Duration;

use agentrun_protocol::assignment::{self, Limits};
use agentrun_protocol::client::Client;
use agentrun_protocol::journal::Outcome;
use anyhow::Error;
use jiff::Timestamp;
use tokio::sync::watch;

use crate::conversation::failed;
use crate::limits;

pub struct Controls(watch::Sender<assignment::Controls>);

impl Controls {
    pub fn new(assigned: assignment::Controls) -> Self {
        Self(watch::Sender::new(assigned))
    }

    /// Keeps the controls up to date, and resolves only if the gateway refuses that for good.
    pub async fn follow(&self, client: &Client) -> Error {
        loop {
            let known = self.0.borrow().clone();
            match client.controls(&known).await {
                Ok(changed) => {
                    tracing::info!(max_steps = changed.limits.max_steps, stop = changed.stop.is_some(), "new controls");
                    self.0.send_replace(changed);
                }
                Err(error) => return Error::from(error).context("can't follow the run's limits"),
            }
        }
    }

    pub fn limits(&self) -> Limits {
        self.0.borrow().limits.clone()
    }

    /// Resolves when the work has to stop, and at its first poll if that is so already.
    pub async fn stopped(&self) -> Outcome {
        let mut changes = self.0.subscribe();
        loop {
            let assignment::Controls { stop, limits, .. } = changes.borrow_and_update().clone();
            if let Some(stop) = stop {
                return failed(&stop.reason, stop.message);
            }
            let now = Timestamp::now();
            if let Some(outcome) = limits::overdue(&limits, now) {
                return outcome;
            }
            let left = limits.deadline.map_or(Duration::MAX, |deadline| deadline.duration_since(now).unsigned_abs());
            // Whether the time ran out or the controls changed, the next pass decides.
            let _ = tokio::time::timeout(left, changes.changed()).await;
        }
    }
}
