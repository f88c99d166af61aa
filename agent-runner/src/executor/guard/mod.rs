//! The watchdog, which stops what would otherwise cost the pod, and keeps notices of that for the next result.
//!
//! It guards against accidents. Code that sets out to can kill the executor, and then the pod's own limits apply.
//! Each guard is off unless its limit is set.

mod memory;
mod processes;
mod space;
mod walk;

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use self::memory::Memory;
use self::processes::Processes;
use self::space::{Space, Tmp};
use super::census::{self, Process};
use super::process;
use crate::link::{Exit, MAX_NOTICES, Notices};
use crate::settings::Limits;

/// Between looks while a command runs, and while only background jobs do.
const BUSY_TICK: Duration = Duration::from_millis(50);
const BACKGROUND_TICK: Duration = Duration::from_millis(100);
/// How long commands that are each over within a tick, and leave nothing running, can put the next look off.
const MAX_RESPITE: Duration = Duration::from_millis(400);

/// The executor's own children.
#[derive(Clone, Copy)]
pub struct Children {
    /// The running command's shell, or the program.
    pub running: Option<Pid>,
    pub spare: Option<Pid>,
}

impl Children {
    fn census(self) -> Vec<Process> {
        census::take().into_iter().filter(|process| Some(process.pid) != self.spare).collect()
    }
}

/// Whom to kill.
#[derive(Debug, PartialEq, Eq)]
enum Victims {
    One(Process),
    /// Each command has a session of its own, which its background jobs keep.
    Sessions(Vec<Pid>),
    All,
}

impl Victims {
    /// Gives a clause for a notice, or `None` if there was nothing to kill.
    fn kill(&self, children: Children) -> Option<String> {
        let killed = match self {
            Self::One(process) => kill_process(process.pid, Signal::KILL).map(|()| vec![process.clone()]).ok()?,
            Self::Sessions(sessions) => process::kill_groups(|| {
                census::families(children.census(), |process| sessions.contains(&process.session))
            }),
            Self::All => process::kill_groups(|| children.census()),
        };
        let name = &killed.iter().max_by_key(|process| process.resident_bytes)?.name;
        Some(match (self, killed.len()) {
            (Self::All, _) => "killed every process, background jobs included".into(),
            (_, 1) => format!("killed {name}"),
            (_, count) => format!("killed {count} processes, {name} among them"),
        })
    }
}

pub struct Guard {
    limits: Limits,
    processes: Option<Processes>,
    memory: Option<Memory>,
    tmp: Option<Tmp>,
    space: Option<Space>,
    /// `None` while nothing can change, so that an idle sandbox costs nothing.
    due: Option<Instant>,
    /// When the first request since the last look came.
    unwatched_since: Option<Instant>,
    started: Instant,
    notices: Vec<(Cause, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Processes,
    Memory,
    Tmp,
    Workspace,
    FileSize,
}

impl Guard {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            processes: limits.processes.map(Processes::new),
            memory: limits.memory_bytes.map(Memory::new),
            tmp: limits.tmp_bytes.map(Tmp::new),
            space: None,
            due: None,
            unwatched_since: None,
            started: Instant::now(),
            notices: Vec::new(),
        }
    }

    pub fn enter(&mut self, workspace: &str) {
        self.space = self.limits.workspace_bytes.map(|limit| Space::new(workspace.into(), limit));
    }

    /// For when a command starts or a file is written. A look would slow a short command, so one that has the sandbox
    /// to itself gets a whole tick.
    pub fn wake(&mut self, is_alone: bool) {
        self.started = Instant::now();
        let is_overdue = self.unwatched_since.get_or_insert(self.started).elapsed() >= MAX_RESPITE;
        if self.limits != Limits::default() {
            self.due = self.due.filter(|_| is_overdue || !is_alone).or(Some(self.started + BUSY_TICK));
        }
        self.space.iter_mut().for_each(Space::doubt);
    }

    pub fn time_left(&self) -> Option<Duration> {
        Some(self.due?.saturating_duration_since(Instant::now()))
    }

    pub fn tick(&mut self, children: Children) {
        if self.due.is_none_or(|due| due > Instant::now()) {
            return;
        }
        let is_alive = self.look(children);
        let is_settled = self.space.as_ref().is_none_or(Space::is_settled);
        let tick = if children.running.is_some() { BUSY_TICK } else { BACKGROUND_TICK };
        self.due = (is_alive || !is_settled).then(|| Instant::now() + tick);
    }

    /// What there is to say with a result. A command that succeeded at once doesn't wait for a look.
    pub fn report(&mut self, exit: &Exit, children: Children) -> Notices {
        if let Some(limit) = self.limits.file_bytes()
            && [Exit::Signal(libc::SIGXFSZ), Exit::Code(128 + libc::SIGXFSZ)].contains(exit)
        {
            self.note(Cause::FileSize, Some(format!("a file reached the limit of {} for one file", size(limit))));
        }
        if *exit != Exit::Code(0) || self.started.elapsed() >= BUSY_TICK {
            self.look(children);
        }
        let tmp = self.tmp.as_mut().and_then(Tmp::check);
        self.note(Cause::Tmp, tmp);
        Notices {
            lines: self.notices.drain(..).map(|(_, line)| line).take(MAX_NOTICES).collect(),
            workspace_full: self.space.as_ref().is_some_and(Space::has_overflowed),
            ..Notices::default()
        }
    }

    /// Says whether any process is left.
    fn look(&mut self, children: Children) -> bool {
        self.unwatched_since = None;
        let all = children.census();
        let notice = self.processes.as_mut().and_then(|processes| processes.check(&all, children));
        self.note(Cause::Processes, notice);
        let notice = self.memory.as_mut().and_then(|memory| memory.check(&all, children));
        self.note(Cause::Memory, notice);
        let notice = self.space.as_mut().and_then(|space| space.check(&all, children));
        self.note(Cause::Workspace, notice);
        // A process that forks and exits as it is counted can be missed, so a look that finds none is repeated.
        !all.is_empty() || !children.census().is_empty()
    }

    /// Only the latest of each cause is kept, since a loop may bring the same one for ever.
    fn note(&mut self, cause: Cause, notice: Option<String>) {
        if let Some(notice) = notice {
            self.notices.retain(|(earlier, _)| *earlier != cause);
            self.notices.push((cause, notice));
        }
    }
}

fn size(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}
