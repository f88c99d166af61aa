//! The model, for a program: a server on the pod's loopback that a vendor's SDK takes for the vendor.
//!
//! Each call is checked, admitted by the meter, sent through the gateway, and journaled as a step.

mod blame;
mod call;
mod flight;
mod history;
mod server;

use std::cell::{Cell, RefCell};
use std::net::Ipv4Addr;
use std::pin::pin;
use std::time::Duration;

use agentrun_protocol::assignment::Model;
use agentrun_protocol::client::Client;
use agentrun_protocol::journal::Outcome;
use anyhow::{Context, Result, bail};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use self::history::History;
use crate::faults::Faults;
use crate::journal::Journal;
use crate::meter::Parallel;
use crate::model::relayed::Api;
use crate::work::Attempt;

/// Further calls wait for their turn.
const MAX_CALLS: usize = 16;
/// A call waits here even once its program has hung up, since that has to be noticed.
const MAX_WAITING: usize = 1024;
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
    faults: &'a Faults,
    /// The program is over, so no call starts.
    closed: Cell<bool>,
}

/// Serves the `program`, which is given its variables. It has no result if a limit had to stop it. Also gives
/// the limit that refused a call.
pub async fn serve<T>(
    attempt: Attempt<'_>,
    model: &Model,
    journal: &RefCell<&mut Journal>,
    program: impl AsyncFnOnce(Vec<(String, String)>) -> Result<T>,
) -> Result<(Option<T>, Option<Outcome>)> {
    // Any free port, so that none is taken that the program has a use for.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("the relay can't listen")?;
    let variables = Api::variables(model, listener.local_addr()?);
    let (sender, mut calls) = mpsc::channel(MAX_WAITING);
    let _server = AbortOnDropHandle::new(tokio::spawn(server::accept(listener, Api(model.protocol), sender)));
    let relay = Relay {
        client: attempt.client,
        model,
        meter: Parallel::new(attempt.controls, journal),
        history: RefCell::default(),
        failures: Cell::new(0),
        limit: watch::Sender::new(None),
        faults: attempt.faults,
        closed: Cell::new(false),
    };
    let (close, mut closed) = futures::channel::oneshot::channel::<()>();
    let calls = stream::poll_fn(|context| {
        if closed.poll_unpin(context).is_ready() {
            calls.close();
        }
        calls.poll_recv(context)
    });
    let calls = calls.map(Ok);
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
    let limit = relay.limit.borrow().clone();
    relay.closed.set(true);
    drop(close);
    tokio::time::timeout(DRAIN_TIMEOUT, serving).await.unwrap_or(Ok(()))?;
    Ok((result, limit))
}
