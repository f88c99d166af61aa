//! The runner's way into the sandbox.
//!
//! The executor shares a uid with hostile code, so all that it says is bounded in size and in time.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use agentrun_protocol::text;
use anyhow::{Context, Error, Result, bail, ensure};
use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

use crate::link::frame::Frame;
use crate::link::{Captured, Command, Exit, KEPT_OUTPUT_BYTES, Request, Response};
use crate::settings;

/// How long after a command's time-out the executor has to answer. A busy sandbox may starve it of CPU.
const ANSWER_GRACE: Duration = Duration::from_secs(30);
const MAX_CAUSE_BYTES: usize = 300;

type Job = (Command, oneshot::Sender<(Captured, Exit)>);

pub struct Sandbox {
    jobs: mpsc::Sender<Job>,
}

impl Sandbox {
    /// Also gives a future that installs the executor, talks to it, and resolves when it is lost.
    pub fn listen() -> Result<(Self, impl Future<Output = Error>)> {
        // Bound before the executor's file exists, so the executor never has to wait for it.
        let listener = std::os::unix::net::UnixListener::bind_addr(&settings::socket()?)
            .context("can't listen for the executor")?;
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        let (jobs, queue) = mpsc::channel(1);
        let lost = async {
            let Err(cause) = serve(listener, queue).await;
            cause
        };
        Ok((Self { jobs }, lost))
    }

    /// Waits for the executor if it has yet to connect.
    pub async fn run(&self, command: Command) -> Result<(Captured, Exit)> {
        let (sender, answer) = oneshot::channel();
        self.jobs.send((command, sender)).await.ok().context("the executor is gone")?;
        answer.await.context("the executor is gone")
    }
}

async fn serve(listener: UnixListener, queue: mpsc::Receiver<Job>) -> Result<Infallible> {
    tokio::task::spawn_blocking(|| {
        let path = settings::executor_path();
        install(&path).with_context(|| format!("can't install the executor as {}", path.display()))
    })
    .await??;
    // There is no deadline, since the sandbox's image may take any time to pull.
    let (stream, _) = listener.accept().await.context("can't accept the executor")?;
    // No untrusted code has run yet, and none will find anything to connect to.
    drop(listener);
    tracing::info!("the executor connected");
    Connection { stream, buffer: BytesMut::new() }.serve(queue).await.context("lost the executor")
}

/// The sandbox starts the file as soon as it sees it, so it must appear whole.
fn install(path: &Path) -> io::Result<()> {
    let partial = path.with_extension("partial");
    fs::copy(std::env::current_exe()?, &partial)?;
    fs::set_permissions(&partial, Permissions::from_mode(0o755))?;
    fs::rename(partial, path)
}

struct Connection {
    stream: UnixStream,
    buffer: BytesMut,
}

impl Connection {
    async fn serve(mut self, mut queue: mpsc::Receiver<Job>) -> Result<Infallible> {
        loop {
            let (command, answer) = tokio::select! {
                biased;
                frame = self.receive() => bail!(frame.map(|_| "it spoke out of turn")?),
                Some(job) = queue.recv() => job,
            };
            let deadline = Duration::from_secs(command.timeout_seconds).saturating_add(ANSWER_GRACE);
            let finished =
                tokio::time::timeout(deadline, self.run(command)).await.context("it stopped answering")??;
            // An agent that has stopped waiting has no use for the answer.
            let _ = answer.send(finished);
            // The agent journals this answer before anything that follows it can end the attempt.
            tokio::task::yield_now().await;
        }
    }

    async fn run(&mut self, command: Command) -> Result<(Captured, Exit)> {
        self.stream.write_all(&Frame::Json(Request::Run(command)).encode()?).await?;
        let (head, tail) = (self.receive_output().await?, self.receive_output().await?);
        let Frame::Json(Response::Finished { exit, omitted }) = self.receive().await? else {
            bail!("it sent too much output");
        };
        let exit = match exit {
            Exit::NotStarted(cause) => Exit::NotStarted(text::one_line(&cause, MAX_CAUSE_BYTES)),
            Exit::Code(_) | Exit::Signal(_) | Exit::TimedOut => exit,
        };
        Ok((Captured { head, omitted, tail }, exit))
    }

    async fn receive_output(&mut self) -> Result<Vec<u8>> {
        let Frame::Bytes(bytes) = self.receive().await? else { bail!("it sent a message in place of output") };
        ensure!(bytes.len() <= KEPT_OUTPUT_BYTES, "it sent too much output");
        Ok(bytes)
    }

    /// Loses nothing when cancelled.
    async fn receive(&mut self) -> Result<Frame<Response>> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.buffer)? {
                return Ok(frame);
            }
            self.buffer.reserve(KEPT_OUTPUT_BYTES);
            ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "its connection closed");
        }
    }
}
