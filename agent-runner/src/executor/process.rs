//! Limits, reaping and killing. Only the executor's own descendants are ever signalled.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::{
    DumpableBehavior, Pid, Resource, Rlimit, Signal, WaitOptions, WaitStatus, getpid, getrlimit, kill_process,
    kill_process_group, set_child_subreaper, set_dumpable_behavior, setrlimit, wait,
};

use crate::link::Exit;

/// How long processes that were killed have to die.
const DYING_TIME: Duration = Duration::from_secs(5);
/// Bounds the chase of processes that fork as fast as they are killed.
const MAX_KILL_ROUNDS: usize = 100;

/// Sets the limits that every command inherits and can't raise.
pub fn confine(max_processes: Option<u64>) -> io::Result<()> {
    // Commands have the same uid. This keeps them from tracing the executor or opening its descriptors.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    if !getpid().is_init() {
        set_child_subreaper(Some(getpid()))?;
    }
    lower_limit(Resource::Core, 0)?;
    max_processes.map_or(Ok(()), |max| lower_limit(Resource::Nproc, max))
}

fn lower_limit(resource: Resource, wanted: u64) -> io::Result<()> {
    let limit = Some(getrlimit(resource).maximum.map_or(wanted, |hard| hard.min(wanted)));
    Ok(setrlimit(resource, Rlimit { current: limit, maximum: limit })?)
}

pub fn reap_one() -> Option<(Pid, WaitStatus)> {
    wait(WaitOptions::NOHANG).ok().flatten()
}

pub fn exit_of(status: WaitStatus) -> Exit {
    status.terminating_signal().map_or_else(|| Exit::Code(status.exit_status().unwrap_or(-1)), Exit::Signal)
}

/// Kills and reaps all of the executor's descendants. One that has only been signalled may still be in a write.
pub fn clear() {
    let deadline = Instant::now() + DYING_TIME;
    loop {
        kill_descendants(getpid());
        while reap_one().is_some() {}
        // It fails once there is no child.
        if wait(WaitOptions::NOHANG).is_err() || Instant::now() > deadline {
            return;
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// Kills a shell that has not been reaped, its process group and all its descendants.
pub fn kill_tree(shell: Pid) {
    // The shell dies last. Until then it adopts the orphans, which would otherwise look like earlier commands' jobs.
    // A signal fails only for a process that has gone or is out of reach, and nothing can be done about either.
    let _ = kill_process_group(shell, Signal::STOP);
    kill_descendants(shell);
    let _ = kill_process_group(shell, Signal::KILL);
}

pub fn kill_descendants(root: Pid) {
    let mut killed = HashSet::new();
    for _ in 0..MAX_KILL_ROUNDS {
        let before = killed.len();
        for pid in descendants(root, parents()) {
            if killed.insert(pid) {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
        if killed.len() == before {
            return;
        }
    }
}

/// Every process, with its parent.
fn parents() -> impl Iterator<Item = (Pid, Pid)> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        Some((pid, parent_in_stat(&fs::read(entry.path().join("stat")).ok()?)?))
    })
}

/// Reads `PID (NAME) STATE PARENT …`, where the process chooses its name.
fn parent_in_stat(stat: &[u8]) -> Option<Pid> {
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    Pid::from_raw(after_name.split_whitespace().nth(1)?.parse().ok()?)
}

/// Parents come before their children.
fn descendants(root: Pid, parents: impl Iterator<Item = (Pid, Pid)>) -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for (pid, parent) in parents {
        children.entry(parent).or_default().push(pid);
    }
    let mut found = children.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pid(raw: i32) -> Pid {
        Pid::from_raw(raw).unwrap()
    }

    #[test]
    fn a_name_cannot_forge_a_parent() {
        assert_eq!(parent_in_stat(b"9 (a) S 1 \xff) R 7 9 9 0"), Some(pid(7)));
        assert_eq!(parent_in_stat(b"1 (init) S 0 1 1 0"), None);
    }

    #[test]
    fn descendants_leave_out_the_root_and_its_relatives() {
        let parents = [(5, 4), (2, 1), (3, 1), (4, 2), (6, 3)].map(|(child, parent)| (pid(child), pid(parent)));
        assert_eq!(descendants(pid(2), parents.into_iter()), [pid(4), pid(5)]);
    }
}
