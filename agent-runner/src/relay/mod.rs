//! The model, for a program: a server on the pod's loopback that a vendor's SDK takes for the vendor.
//!
//! Each call is checked, admitted by the meter, sent through the gateway, and journaled as a step.

mod call;
mod history;
mod server;

use std::cell::{Cell, RefCell};
use std::net::Ipv4Addr;
use std::pin::pin;
use std::time::Duration;

use agentrun_protocol::Reason;
use agentrun_protocol::assignment::Model;
use agentrun_protocol::client::Client;
use agentrun_protocol::journal::Outcome;
use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use self::history::History;
use crate::conversation::failed;
use crate::journal::Journal;
use crate::meter::Parallel;
use crate::model::relayed::Api;
use crate::work::Attempt;

/// Further calls wait for their turn.
const MAX_CALLS: usize = 16;
/// How long a program that was refused for a limit has to write down what it has.
const LIMIT_GRACE: Duration = Duration::from_secs(10);
/// How long the calls that a program leaves behind are waited for, so that their cost is known.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

struct Relay<'a, 'j> {
    client: &'a Client,
    model: &'a Model,
    meter: Parallel<'a, 'j>,
    history: RefCell<History>,
    /// Calls that cost nothing.
    failures: Cell<usize>,
    /// The limit that has refused a call.
    limit: watch::Sender<Option<Outcome>>,
    /// Why the latest call failed, if the program was not to blame.
    fault: RefCell<Option<String>>,
    /// The program is over, so no call starts.
    closed: Cell<bool>,
}

/// What the program's calls mean for the run's ending.
#[derive(Default)]
pub struct Report {
    limit: Option<Outcome>,
    fault: Option<String>,
}

/// Serves the `program`, which is given its variables. It has no result if a limit had to stop it.
pub async fn serve<T>(
    attempt: Attempt<'_>,
    model: &Model,
    journal: &RefCell<&mut Journal>,
    program: impl AsyncFnOnce(Vec<(String, String)>) -> Result<T>,
) -> Result<(Option<T>, Report)> {
    // Any free port, so that none is taken that the program has a use for.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("the relay can't listen")?;
    let variables = Api::variables(model, listener.local_addr()?);
    let (sender, mut calls) = mpsc::channel(1);
    let _server = AbortOnDropHandle::new(tokio::spawn(server::accept(listener, Api(model.protocol), sender)));
    let relay = Relay {
        client: attempt.client,
        model,
        meter: Parallel::new(attempt.controls, journal),
        history: RefCell::default(),
        failures: Cell::new(0),
        limit: watch::Sender::new(None),
        fault: RefCell::default(),
        closed: Cell::new(false),
    };
    let (close, closed) = futures::channel::oneshot::channel::<()>();
    let calls = stream::poll_fn(|context| calls.poll_recv(context)).take_until(closed).map(Ok);
    let mut serving = pin!(calls.try_for_each_concurrent(MAX_CALLS, |call| relay.answer(call)));
    let out_of_grace = async {
        drop(relay.limit.subscribe().wait_for(Option::is_some).await);
        tokio::time::sleep(LIMIT_GRACE).await;
    };
    let result = tokio::select! {
        result = program(variables) => Some(result?),
        () = out_of_grace => None,
        served = &mut serving => {
            served?;
            bail!("the relay stopped");
        }
    };
    let report = Report { limit: relay.limit.borrow().clone(), fault: relay.fault.take() };
    relay.closed.set(true);
    drop(close);
    tokio::time::timeout(DRAIN_TIMEOUT, serving).await.unwrap_or(Ok(()))?;
    Ok((result, report))
}

impl Report {
    /// A limit is never a success, and a provider's fault is never the program's failure.
    pub fn amend(self, outcome: Outcome) -> Outcome {
        let fault = self.fault.filter(|_| outcome.reason == Reason::CommandFailed);
        let fault =
            fault.map(|why| failed(Reason::ModelError, format!("A model call failed: {why}. {}", outcome.message)));
        match self.limit.or(fault) {
            Some(ending) => Outcome { exit_code: outcome.exit_code, ..ending },
            None => outcome,
        }
    }
}
