//! The half of the isolation check that is made from inside the pod.
//!
//! It goes on while inputs are staged and the model is first asked. All that would run untrusted code, or let the
//! run end in any other way, waits at the [`Gate`].

mod kernel;
mod network;

use std::time::Duration;

use agentrun_protocol::journal::{Event, Isolation, Outcome};
use agentrun_protocol::{Blame, Reason};
use anyhow::Result;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::network::Targets;
use crate::conversation::failed;
use crate::{journal, settings};

const NOT_GVISOR: &str = "The pod is not running under gVisor. Give its RuntimeClass the handler runsc or, if it is \
    another sandbox such as Kata, have an administrator list it in the chart's policy.trustedRuntimeClasses.";

pub enum Check {
    Going(AbortOnDropHandle<Result<Isolation>>),
    Done(Isolation),
}

#[derive(Default)]
pub struct Gate(watch::Sender<bool>);

impl Check {
    pub fn start() -> Result<Self> {
        let examination = examine(settings::expect_gvisor(), Targets::from_settings()?, settings::enforcement_wait()?);
        Ok(Self::Going(AbortOnDropHandle::new(tokio::spawn(examination))))
    }

    /// Loses nothing when cancelled.
    pub async fn verdict(&mut self) -> Result<Isolation> {
        let isolation = match self {
            Self::Going(examination) => examination.await??,
            Self::Done(isolation) => isolation.clone(),
        };
        *self = Self::Done(isolation.clone());
        Ok(isolation)
    }

    /// Journals the verdict. Then it either gives the run's ending, or opens the gate and never resolves.
    pub async fn refusal(mut self, gate: &Gate, journal: journal::Handle, allow_unverified: bool) -> Result<Outcome> {
        let isolation = self.verdict().await?;
        tracing::info!(isolation.verified, isolation.message, "checked");
        journal.append(Event::Checked(isolation.clone()));
        if !isolation.verified && !allow_unverified {
            return Ok(failed(Reason::NotIsolated, isolation.message).by(Blame::Platform));
        }
        gate.0.send_replace(true);
        std::future::pending().await
    }
}

impl Gate {
    /// Never resolves in a pod that is refused.
    pub async fn opened(&self) {
        // It fails only without a sender, and that is `self`.
        let _ = self.0.subscribe().wait_for(|open| *open).await;
    }
}

async fn examine(expect_gvisor: bool, targets: Targets, wait: Duration) -> Result<Isolation> {
    let kernel = match expect_gvisor {
        true if kernel::is_gvisor() => "The kernel is gVisor.",
        true => return Ok(Isolation { verified: false, message: NOT_GVISOR.into() }),
        false => "The kernel was not tested, since an administrator trusts the runtime class.",
    };
    Ok(match targets.examine(wait).await? {
        Ok(tested) => Isolation { verified: true, message: format!("{kernel} {tested}") },
        Err(finding) => Isolation { verified: false, message: finding },
    })
}
