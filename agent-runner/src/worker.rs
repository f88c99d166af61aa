//! A long-lived process that serves many Plain runs at once. It runs no code of a model's, and keeps nothing:
//! each run's journal says where that run stands.

use std::collections::{HashMap, HashSet};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use agentrun_protocol::assignment::{Tickets, Work};
use agentrun_protocol::client::Client;
use agentrun_protocol::{Blame, Reason};
use anyhow::{Error, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::controls::Controls;
use crate::conversation::failed;
use crate::journal::Journal;
use crate::{plain, settings};

/// Each holds two connections to the gateway. Any more wait their turn.
const MAX_RUNS: usize = 1000;
/// Another replica of the gateway may be behind, so a ticket counts as withdrawn only after this long.
const WITHDRAWAL: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_secs(1);

struct Job {
    task: AbortOnDropHandle<()>,
    listed: Instant,
}

pub fn main() -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let Err(error) = runtime.map_err(Error::from).and_then(|runtime| runtime.block_on(serve())) else {
        return ExitCode::SUCCESS;
    };
    tracing::error!(cause = format!("{error:#}"), "the worker stopped");
    ExitCode::FAILURE
}

async fn serve() -> Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let mut sigterm = signal(SignalKind::terminate())?;
    let client = Client::new(settings::gateway()?, settings::token_file());
    let (latest, mut changes) = watch::channel(HashSet::new());
    let mut following = std::pin::pin!(follow(&client, latest));
    let (places, mut jobs, mut stopping) = (Arc::new(Semaphore::new(MAX_RUNS)), HashMap::<String, Job>::new(), false);
    while !(stopping && jobs.values().all(|job| job.task.is_finished())) {
        tokio::select! {
            stopped = &mut following => return stopped,
            _ = sigterm.recv() => stopping = true,
            _ = tokio::time::timeout(TICK, changes.changed()) => {}
        }
        for ticket in changes.borrow_and_update().iter() {
            let start = || {
                let span = tracing::info_span!("runner", ticket, run = tracing::field::Empty);
                let task = tokio::spawn(persist(client.with_ticket(ticket), places.clone()).instrument(span));
                Job { task: AbortOnDropHandle::new(task), listed: Instant::now() }
            };
            jobs.entry(ticket.clone()).or_insert_with(start).listed = Instant::now();
        }
        jobs.retain(|_, job| job.listed.elapsed() < WITHDRAWAL);
    }
    Ok(())
}

async fn follow(client: &Client, latest: watch::Sender<HashSet<String>>) -> Result<()> {
    let mut known = Tickets::default();
    loop {
        known = client.tickets(&known).await?;
        latest.send_replace(known.tickets.iter().cloned().collect());
    }
}

/// Tries until the ending is stored. The journal keeps a second try from paying for anything twice.
async fn persist(client: Client, places: Arc<Semaphore>) {
    let _place = places.acquire().await;
    while let Err(error) = attempt(&client).await {
        tracing::warn!(cause = format!("{error:#}"), "the attempt stopped");
        tokio::time::sleep(WITHDRAWAL + TICK).await;
    }
}

async fn attempt(client: &Client) -> Result<()> {
    let assignment = client.assignment().await?;
    tracing::Span::current().record("run", assignment.run.as_str());
    let Work::Plain(spec) = &assignment.work else { bail!("this run needs a sandbox") };
    let (mut journal, mut writer) = Journal::open(client.clone(), assignment.attempt).await?;
    let controls = Controls::new(&assignment, &journal.earlier);
    // An ending that is stored already reached the status with the record that opened this attempt.
    if journal.conversation().summary().outcome.is_some() {
        return Ok(());
    }
    let outcome = tokio::select! {
        biased;
        cause = writer.failed() => return Err(cause),
        outcome = controls.stopped() => outcome,
        outcome = plain::run(client, &assignment, spec, &controls, &mut journal) => {
            outcome.unwrap_or_else(|error| failed(Reason::WorkerFailed, format!("The worker could not go on: {error:#}")).by(Blame::Platform))
        }
        cause = controls.follow(client) => return Err(cause),
    };
    journal.end(controls.account(outcome, client), &mut writer).await
}
