//! The runner's way into the sandbox.
//!
//! The executor shares a uid with hostile code, so all that it says is bounded in size and in time.
//!
//! A call waits for the executor if that has yet to connect, and dropping it interrupts whatever it started. The
//! outer error of a call means that the executor is lost. An inner one says why it could not do as it was asked.

mod connection;

use std::cell::Cell;
use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use agentrun_protocol::assignment::Workspace;
use agentrun_protocol::journal::Outcome;
use agentrun_protocol::{Blame, Reason, text};
use anyhow::{Context, Error, Result, anyhow};
use tokio::net::UnixListener;
use tokio::sync::{mpsc, watch};

use self::connection::{Connection, GRACE, Job};
pub use self::connection::{Exchange, PATIENCE};
use crate::conversation::failed;
use crate::link::frame::Frame;
use crate::link::{
    Captured, Command, Exit, GIT_DEFAULTS, GIT_SETTINGS_FILE, KEPT_OUTPUT_BYTES, Listing, MAX_FILE_BYTES, MAX_LISTED,
    MAX_NOTICES, Notices, Request, Response, ShellReport,
};
use crate::settings;

pub const MAX_CAUSE_BYTES: usize = 400;

pub struct Sandbox {
    jobs: mpsc::UnboundedSender<Job>,
    connected: watch::Receiver<bool>,
    workspace_full: Cell<bool>,
}

/// What became of a command.
pub struct Ran {
    pub output: Captured,
    pub exit: Exit,
    pub notices: Vec<String>,
    pub shell: ShellReport,
}

/// The executor died, fell silent or spoke nonsense, all of which the sandbox's code can bring about.
#[derive(Debug, thiserror::Error)]
#[error("lost the executor")]
pub struct Lost;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("No such file or directory")]
    NotFound,
    #[error("{0}")]
    Refused(String),
}

impl Sandbox {
    /// Also gives a future that installs the executor, talks to it, and resolves when it is lost.
    pub fn listen() -> Result<(Self, impl Future<Output = Error>)> {
        // Bound before the executor's file exists, so the executor never has to wait for it.
        let listener = std::os::unix::net::UnixListener::bind_addr(&settings::socket()?)
            .context("can't listen for the executor")?;
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        let (jobs, queue) = mpsc::unbounded_channel();
        let (connection, connected) = watch::channel(false);
        let lost = async {
            let Err(cause) = serve(listener, connection, queue).await;
            cause
        };
        Ok((Self { jobs, connected, workspace_full: Cell::new(false) }, lost))
    }

    pub async fn connected(&self) {
        if self.connected.clone().wait_for(|connected| *connected).await.is_err() {
            std::future::pending().await
        }
    }

    /// Must come before every request. It doesn't wait for the executor.
    pub fn enter(&self, workspace: &Workspace) {
        self.queue(Job::Tell(Request::Enter(workspace.clone())));
    }

    /// Starts a request. The executor may be silent for `patience` at a time.
    pub fn ask(&self, request: Request, patience: Duration) -> Exchange {
        let (exchange, channels) = Exchange::new(patience);
        self.queue(Job::Ask(request, channels));
        exchange
    }

    fn queue(&self, job: Job) {
        // An executor that is gone shows in the answer, and in the future that `listen` gave.
        let _ = self.jobs.send(job);
    }

    pub async fn run(&self, command: Command) -> Result<Ran> {
        let patience = Duration::from_secs(command.timeout_seconds).saturating_add(GRACE);
        let mut exchange = self.ask(Request::Run(command), patience);
        let (head, tail) = (kept_output(exchange.next().await?)?, kept_output(exchange.next().await?)?);
        let Frame::Json(Response::Finished { exit, omitted, notices }) = exchange.next().await? else {
            return Err(nonsense());
        };
        let exit = match exit {
            Exit::NotStarted(cause) => Exit::NotStarted(text::one_line(&cause, MAX_CAUSE_BYTES)),
            Exit::Code(_) | Exit::Signal(_) | Exit::TimedOut => exit,
        };
        Ok(Ran { output: Captured { head, omitted, tail }, exit, shell: notices.shell, notices: self.heed(notices) })
    }

    /// Gives the notices' text, and remembers whether they end the run.
    pub fn heed(&self, notices: Notices) -> Vec<String> {
        self.workspace_full.set(self.workspace_full.get() || notices.workspace_full);
        notices.lines.iter().take(MAX_NOTICES).map(|line| text::one_line(line, MAX_CAUSE_BYTES)).collect()
    }

    /// How the run ends, if the sandbox has broken a limit for good.
    pub fn ending(&self) -> Option<Outcome> {
        let message = "The workspace kept growing beyond its size. Raise spec.sandbox.workspace.size, or write less.";
        self.workspace_full.get().then(|| failed(Reason::WorkspaceFull, message).by(Blame::Agent))
    }

    /// All of a regular file. A longer one than `max_bytes` is refused.
    pub async fn read_file(&self, path: &str, max_bytes: usize) -> Result<Result<Vec<u8>, ReadError>> {
        let max_bytes = max_bytes.min(MAX_FILE_BYTES);
        let mut exchange = self.ask(Request::Read { path: path.into(), max_bytes }, PATIENCE);
        let mut content = Vec::new();
        loop {
            match exchange.next().await? {
                Frame::Bytes(bytes) if (1..=max_bytes - content.len()).contains(&bytes.len()) => content.extend(bytes),
                Frame::Json(Response::Done) => return Ok(Ok(content)),
                Frame::Json(Response::NotFound) => return Ok(Err(ReadError::NotFound)),
                other => return Ok(failure(other)?.map_err(ReadError::Refused)),
            }
        }
    }

    /// Makes the file's parents if need be. An existing file keeps its mode.
    pub async fn write_file(&self, path: &str, bytes: &[u8]) -> Result<Result<(), String>> {
        if bytes.len() > MAX_FILE_BYTES {
            return Ok(Err(format!("it would be over the limit of {} MiB", MAX_FILE_BYTES >> 20)));
        }
        let exchange = self.ask(Request::Write { path: path.into() }, PATIENCE);
        exchange.send(bytes).await;
        match exchange.end().await? {
            Frame::Json(Response::Done) => Ok(Ok(())),
            other => failure(other),
        }
    }

    /// A `depth` of 1 gives only the folder's own entries.
    pub async fn list_dir(&self, path: &str, depth: usize) -> Result<Result<Listing, String>> {
        match self.ask(Request::List { path: path.into(), depth }, PATIENCE).next().await? {
            Frame::Json(Response::Listed(listing)) if listing.entries.len() <= MAX_LISTED => Ok(Ok(listing)),
            other => failure(other),
        }
    }

    /// Kills every process that commands or a program left, so that no file changes any more.
    pub async fn quiesce(&self) -> Result<()> {
        match self.ask(Request::Quiesce, PATIENCE).next().await? {
            Frame::Json(Response::Done) => Ok(()),
            _ => Err(nonsense()),
        }
    }
}

/// The meaning of a frame that is not the one that was hoped for.
pub fn failure<T>(frame: Frame<Response>) -> Result<Result<T, String>> {
    match frame {
        Frame::Json(Response::Failed(cause)) => Ok(Err(text::one_line(&cause, MAX_CAUSE_BYTES))),
        _ => Err(nonsense()),
    }
}

pub fn nonsense() -> Error {
    anyhow!("its answer doesn't fit the request").context(Lost)
}

fn kept_output(frame: Frame<Response>) -> Result<Vec<u8>> {
    match frame {
        Frame::Bytes(bytes) if bytes.len() <= KEPT_OUTPUT_BYTES => Ok(bytes),
        Frame::Bytes(_) => Err(anyhow!("it sent too much output").context(Lost)),
        Frame::Json(_) => Err(nonsense()),
    }
}

async fn serve(
    listener: UnixListener,
    connected: watch::Sender<bool>,
    queue: mpsc::UnboundedReceiver<Job>,
) -> Result<Infallible> {
    // It takes a moment, while a thread for it would keep its stack and its heap for the life of the pod.
    let path = settings::executor_path();
    install(&path).with_context(|| format!("can't install the executor as {}", path.display()))?;
    // There is no deadline, since the sandbox's image may take any time to pull.
    let (stream, _) = listener.accept().await.context("can't accept the executor")?;
    // No untrusted code has run yet, and none will find anything to connect to.
    drop(listener);
    tracing::info!("the executor connected");
    connected.send_replace(true);
    Connection::new(stream).serve(queue).await.context(Lost)
}

/// The sandbox starts the file as soon as it sees it, so it must appear whole.
fn install(path: &Path) -> io::Result<()> {
    let git = format!("{GIT_DEFAULTS}[include]\npath = /etc/gitconfig\npath = /usr/local/etc/gitconfig\n");
    fs::write(path.with_file_name(GIT_SETTINGS_FILE), git)?;
    let partial = path.with_extension("partial");
    fs::copy(std::env::current_exe()?.with_file_name("agent-executor"), &partial)?;
    fs::set_permissions(&partial, Permissions::from_mode(0o755))?;
    fs::rename(partial, path)
}
