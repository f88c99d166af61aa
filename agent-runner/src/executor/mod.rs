//! PID 1 of the sandbox: runs the runner's commands and reaps whatever they leave.
//!
//! It is one thread around `poll`, because the process limit counts threads. It looks up no user or host name,
//! because a static glibc would load the image's NSS modules for that, and may crash in them.

mod archives;
mod capture;
mod census;
mod commands;
mod environment;
mod escapes;
mod files;
mod frames;
mod git;
mod guard;
mod leftovers;
mod peer;
mod process;
mod program;
mod screen;
mod shell;
mod state;

use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use self::commands::Commands;
use self::environment::Environment;
use self::guard::{Children, Guard};
use self::leftovers::Leftovers;
use self::peer::Peer;
use self::program::Program;
use crate::link::frame::Frame;
use crate::link::{Captured, Exit, Notices, Request, Response, ShellReport};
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
    let limits = settings::limits()?;
    process::confine(limits).context("can't set the sandbox's limits")?;
    let peer = Peer::new(UnixStream::connect_addr(&settings::socket()?).context("can't reach the runner")?);
    let (child_exits, signal_writer) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(libc::SIGCHLD, signal_writer)?;
    let (commands, buffer) = (Commands::new(), vec![0; capture::READ_BYTES]);
    let (guard, environment, leftovers) = (Guard::new(limits), Environment::new(), Leftovers::default());
    let mut executor = Executor { peer, child_exits, commands, program: None, guard, environment, leftovers, buffer };
    loop {
        executor.turn()?;
    }
}

struct Executor {
    peer: Peer,
    child_exits: UnixStream,
    commands: Commands,
    program: Option<Program>,
    guard: Guard,
    environment: Environment,
    leftovers: Leftovers,
    buffer: Vec<u8>,
}

impl Executor {
    fn turn(&mut self) -> Result<()> {
        self.guard.tick(self.children());
        let ready = self.wait()?;
        let [request, child_exit, outputs @ ..] = ready.as_slice() else { return Ok(()) };
        self.commands.read_output(outputs, &mut self.buffer);
        if let Some(program) = &mut self.program {
            program.relay(&mut self.peer, &mut self.buffer)?;
        }
        if *child_exit {
            // The bytes only wake this loop, and any that are left wake it again.
            let _ = self.child_exits.read(&mut self.buffer)?;
            self.reap()?;
        }
        self.commands.enforce_deadline();
        if *request {
            self.peer.fill()?;
            while let Some(frame) = self.peer.buffered()? {
                // Bytes here are the rest of a transfer that has already failed.
                if let Frame::Json(request) = frame {
                    self.handle(request)?;
                }
            }
        }
        Ok(())
    }

    /// Which of the socket, the signal pipe and the outputs can be read. Empty if a signal came first.
    fn wait(&self) -> Result<Vec<bool>> {
        let outputs = self.commands.outputs().chain(self.program.iter().flat_map(Program::outputs));
        let sources = [self.peer.as_fd(), self.child_exits.as_fd()].into_iter().chain(outputs);
        let mut sources: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = [self.commands.time_left(), self.guard.time_left()].into_iter().flatten().min();
        let timeout = timeout.and_then(|left| Timespec::try_from(left).ok());
        match poll(&mut sources, timeout.as_ref()) {
            Ok(_) => Ok(sources.iter().map(|source| !source.revents().is_empty()).collect()),
            Err(Errno::INTR) => Ok(Vec::new()),
            Err(error) => Err(error.into()),
        }
    }

    fn children(&self) -> Children {
        let children = self.commands.children();
        Children { running: self.program.as_ref().map(|program| program.pid).or(children.running), ..children }
    }

    fn reap(&mut self) -> io::Result<()> {
        while let Some((pid, status)) = process::reap_one() {
            if let Some(program) = self.program.take_if(|program| program.pid == pid) {
                let exit = process::exit_of(status);
                let notices = self.guard.report(&exit, self.children());
                program.finish(exit, notices, &mut self.peer, &mut self.buffer)?;
            } else if let Some((captured, exit, shell)) = self.commands.exited(pid, status, &mut self.buffer) {
                self.answer_command(captured, exit, shell)?;
                // Only now, so that the answer doesn't wait for a process to start.
                self.commands.prepare();
            }
        }
        Ok(())
    }

    /// Files are handled here and now, with no process, so that a sandbox at its process limit still gives them up.
    fn handle(&mut self, request: Request) -> io::Result<()> {
        let is_alone = matches!(request, Request::Run(_)) && census::is_empty_but(self.children().spare);
        if matches!(request, Request::Run(_) | Request::Program { .. } | Request::Write { .. }) {
            self.guard.wake(is_alone);
        }
        let result = match request {
            Request::Enter(workspace) => {
                self.environment = environment::enter(&workspace);
                self.guard.enter(&workspace.path);
                self.commands.inherit(self.environment.clone());
                return Ok(());
            }
            Request::Run(command) => match self.commands.start(&command) {
                Ok(()) => return Ok(()),
                Err(cause) => {
                    let exit = Exit::NotStarted(format!("{cause:#}"));
                    return self.answer_command(Captured::default(), exit, ShellReport::default());
                }
            },
            Request::Program { argv, directory, variables } => {
                match Program::start(&argv, &directory, &self.environment, variables) {
                    Ok(program) => {
                        self.program = Some(program);
                        return Ok(());
                    }
                    Err(cause) => {
                        let exit = Exit::NotStarted(program::explain(&cause));
                        Ok(Response::Finished { exit, omitted: 0, notices: Notices::default() })
                    }
                }
            }
            Request::Read { path, max_bytes } => files::read(&files::locate(&path), max_bytes, &mut self.peer),
            Request::Write { path } => files::write(&files::locate(&path), self.peer.incoming()),
            Request::List { path, depth } => files::list(&files::locate(&path), depth),
            Request::Unpack { directory } => archives::unpack(directory.as_ref(), self.peer.incoming()),
            Request::Overlay { workspace, directory } => {
                archives::overlay(workspace.as_ref(), directory.as_ref(), self.peer.incoming())
            }
            Request::Restore(workspace) => archives::restore(&workspace, self.peer.incoming()),
            Request::Save(workspace) => archives::save(&workspace, &self.leftovers, &mut self.peer),
            Request::Pack(workspace) => archives::pack(&workspace, &self.leftovers, &mut self.peer),
            Request::Survey(workspace) => self.leftovers.survey(&workspace),
            Request::Recall { workspace, surveyed } => {
                self.leftovers.recall(&workspace, surveyed);
                Ok(Response::Done)
            }
            Request::Vouch(workspace) => Ok(self.leftovers.vouch_for_answer(&workspace)),
            Request::Quiesce => {
                self.kill_all();
                Ok(Response::Done)
            }
            Request::Interrupt => return self.interrupt(),
            Request::End => return Ok(()),
        };
        self.peer.send([Frame::Json(result.unwrap_or_else(|cause| Response::Failed(cause.to_string())))])
    }

    fn interrupt(&mut self) -> io::Result<()> {
        self.commands.interrupt();
        let Some(program) = self.program.take() else { return Ok(()) };
        self.kill_all();
        program.finish(Exit::Signal(libc::SIGKILL), Notices::default(), &mut self.peer, &mut self.buffer)
    }

    fn kill_all(&mut self) {
        process::clear();
        self.commands.forget_processes();
    }

    fn answer_command(&mut self, output: Captured, exit: Exit, shell: ShellReport) -> io::Result<()> {
        let Captured { head, omitted, tail } = output;
        let notices = Notices { shell, ..self.guard.report(&exit, self.children()) };
        self.peer.send([
            Frame::Bytes(head),
            Frame::Bytes(tail),
            Frame::Json(Response::Finished { exit, omitted, notices }),
        ])
    }
}
