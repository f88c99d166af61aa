//! The life of commands: a spare shell becomes the running one, and may leave jobs in the background.

use std::io::PipeReader;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::WaitStatus;

use super::capture::{self, Capture};
use super::process;
use super::shell::{self, Shell};
use super::state::State;
use crate::link::{Captured, Command, Exit};

pub struct Commands {
    program: PathBuf,
    state: State,
    spare: Option<Shell>,
    running: Option<Running>,
    /// Outputs that background jobs still hold. They are read and discarded, so that no job blocks or gets SIGPIPE.
    abandoned: Vec<PipeReader>,
}

struct Running {
    shell: Shell,
    capture: Capture,
    /// A command may close its output long before it exits.
    output_open: bool,
    deadline: Option<Instant>,
    timed_out: bool,
}

impl Commands {
    pub fn new() -> Self {
        if let Some(home) = std::env::var_os("HOME")
            && let Err(error) = std::fs::create_dir_all(home)
        {
            tracing::warn!(%error, "can't create the home directory");
        }
        let state = State::inherit(std::env::vars_os());
        let mut commands = Self { program: shell::find(), state, spare: None, running: None, abandoned: Vec::new() };
        commands.prepare();
        commands
    }

    /// Starts the next command's shell. If that fails, `start` tries again and reports the cause.
    pub fn prepare(&mut self) {
        self.spare = Shell::spawn(&self.program).ok();
    }

    pub fn start(&mut self, command: &Command) -> Result<()> {
        ensure!(self.running.is_none(), "another command is running");
        ensure!(!command.text.contains('\0'), "a command can't contain a NUL character");
        let script = self.state.script(command);
        // A background job may have killed the spare.
        let shell = match self.spare.take().map(|spare| spare.run(&script)) {
            Some(Ok(shell)) => shell,
            _ => Shell::spawn(&self.program)
                .and_then(|shell| shell.run(&script))
                .with_context(|| format!("can't start {}", self.program.display()))?,
        };
        let deadline = Instant::now().checked_add(Duration::from_secs(command.timeout_seconds));
        self.running =
            Some(Running { shell, capture: Capture::default(), output_open: true, deadline, timed_out: false });
        Ok(())
    }

    pub fn outputs(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let running = self.running.iter().filter(|running| running.output_open).map(|running| &running.shell.output);
        self.abandoned.iter().chain(running).map(AsFd::as_fd)
    }

    /// Reads once from each of the [`outputs`](Self::outputs) that is `ready`, so that none starves the rest.
    pub fn read_output(&mut self, ready: &[bool], buffer: &mut [u8]) {
        let mut ready = ready.iter().copied();
        self.abandoned.retain_mut(|pipe| ready.next() != Some(true) || capture::read(pipe, buffer).is_some());
        if let (Some(running), Some(true)) = (&mut self.running, ready.next()) {
            match capture::read(&mut running.shell.output, buffer) {
                Some(bytes) => running.capture.push(bytes),
                None => running.output_open = false,
            }
        }
    }

    pub fn time_left(&self) -> Option<Duration> {
        Some(self.running.as_ref()?.deadline?.saturating_duration_since(Instant::now()))
    }

    /// Kills a command whose time is up. Its exit is then reaped like any other.
    pub fn enforce_deadline(&mut self) {
        if let Some(running) = &mut self.running
            && running.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some()
        {
            running.timed_out = true;
            process::kill_tree(running.shell.pid);
        }
    }

    /// Reaps every child that has exited, and gives the command's result if its shell was one of them.
    pub fn reap(&mut self, buffer: &mut [u8]) -> Option<(Captured, Exit)> {
        let mut finished = None;
        while let Some((pid, status)) = process::reap_one() {
            self.spare.take_if(|spare| spare.pid == pid);
            if let Some(running) = self.running.take_if(|running| running.shell.pid == pid) {
                finished = Some(self.finish(running, status, buffer));
            }
        }
        finished
    }

    /// The shell's exit ends a command. The end of its output doesn't, since a background job may hold that for ever.
    fn finish(&mut self, running: Running, status: WaitStatus, buffer: &mut [u8]) -> (Captured, Exit) {
        let Running { mut shell, mut capture, timed_out, .. } = running;
        if let Ok(saved) = shell.saved_state() {
            self.state.update(&saved);
        }
        capture.drain(&mut shell.output, buffer);
        self.abandoned.push(shell.output);
        let exit = match status.terminating_signal() {
            Some(_) if timed_out => Exit::TimedOut,
            Some(signal) => Exit::Signal(signal),
            None => Exit::Code(status.exit_status().unwrap_or(-1)),
        };
        (capture.finish(), exit)
    }
}
