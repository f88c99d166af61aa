//! PID 1 of the sandbox: runs the runner's commands and reaps whatever they leave.
//!
//! It is one thread around `poll`, because the process limit counts threads. It looks up no user or host name,
//! because a static glibc would load the image's NSS modules for that, and may crash in them.

mod capture;
mod commands;
mod process;
mod shell;
mod state;

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use bytes::BytesMut;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use self::commands::Commands;
use crate::link::frame::Frame;
use crate::link::{Captured, Exit, Request, Response};
use crate::settings;

pub fn main() -> ExitCode {
    let result = serve();
    process::kill_descendants(rustix::process::getpid());
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.downcast_ref().is_some_and(runner_has_gone) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(cause = format!("{error:#}"), "the executor stopped");
            ExitCode::FAILURE
        }
    }
}

/// A run may end before the executor has even connected. Why it ended is for the runner to say.
fn runner_has_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}

fn serve() -> Result<()> {
    process::confine(settings::max_processes()?).context("can't set the sandbox's limits")?;
    let mut socket = UnixStream::connect_addr(&settings::socket()?).context("can't reach the runner")?;
    let (mut child_exits, signal_writer) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(libc::SIGCHLD, signal_writer)?;
    let mut commands = Commands::new();
    let mut inbox = BytesMut::new();
    let mut buffer = vec![0; capture::READ_BYTES];
    loop {
        let ready = wait(&socket, &child_exits, &commands)?;
        let [request, child_exit, outputs @ ..] = ready.as_slice() else { continue };
        commands.read_output(outputs, &mut buffer);
        if *child_exit {
            // The bytes only wake this loop, and any that are left wake it again.
            let _ = child_exits.read(&mut buffer)?;
            if let Some(finished) = commands.reap(&mut buffer) {
                answer(&mut socket, finished)?;
                // Only now, so that the answer doesn't wait for a process to start.
                commands.prepare();
            }
        }
        commands.enforce_deadline();
        if *request {
            match socket.read(&mut buffer)? {
                0 => return Ok(()),
                count => inbox.extend_from_slice(&buffer[..count]),
            }
            while let Some(frame) = Frame::decode(&mut inbox)? {
                let Frame::Json(Request::Run(command)) = frame else { bail!("the runner sent bytes out of turn") };
                if let Err(cause) = commands.start(&command) {
                    answer(&mut socket, (Captured::default(), Exit::NotStarted(format!("{cause:#}"))))?;
                }
            }
        }
    }
}

/// Which of the socket, the signal pipe and the commands' outputs can be read. Empty if a signal came first.
fn wait(socket: &UnixStream, child_exits: &UnixStream, commands: &Commands) -> Result<Vec<bool>> {
    let sources = [socket.as_fd(), child_exits.as_fd()].into_iter().chain(commands.outputs());
    let mut sources: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let timeout = commands.time_left().and_then(|left| Timespec::try_from(left).ok());
    match poll(&mut sources, timeout.as_ref()) {
        Ok(_) => Ok(sources.iter().map(|source| !source.revents().is_empty()).collect()),
        Err(Errno::INTR) => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
}

fn answer(socket: &mut UnixStream, (Captured { head, omitted, tail }, exit): (Captured, Exit)) -> Result<()> {
    let mut bytes = Vec::new();
    for frame in [Frame::Bytes(head), Frame::Bytes(tail), Frame::Json(Response::Finished { exit, omitted })] {
        bytes.extend(frame.encode()?);
    }
    Ok(socket.write_all(&bytes)?)
}
