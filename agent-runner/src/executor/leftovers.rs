//! Files that were in the output directory before the run began: an earlier run's on the user's claim, or inputs.
//!
//! They stay where they are. Until the run writes to one, it is neither the run's answer nor among its outputs.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agentrun_protocol::archive::MAX_DEPTH;
use agentrun_protocol::assignment::Workspace;
use agentrun_protocol::pod;
use anyhow::{Result, anyhow};

use crate::link::Response;
use crate::{answer, transfer};

/// Lists what is there now.
pub fn survey(workspace: &Workspace) -> Result<Response> {
    let mut marks = Vec::new();
    find(workspace, &mut |mark| {
        marks.extend(mark.to_le_bytes());
        true
    });
    let list = list_of(workspace);
    let written = if marks.is_empty() && !list.exists() { Ok(()) } else { write(&list, &marks) };
    written.map_err(|error| anyhow!("can't list the files that are in {} already: {error}", workspace.output_path))?;
    Ok(Response::Done)
}

fn write(list: &Path, marks: &[u8]) -> io::Result<()> {
    fs::create_dir_all(list.parent().unwrap_or(list))?;
    fs::write(list, marks)
}

/// What is still as the survey found it, relative to the output directory. A folder stands for all that is in it.
pub fn untouched(workspace: &Workspace) -> Result<HashSet<PathBuf>> {
    let marks = marks(workspace)?;
    Ok(if marks.is_empty() { HashSet::new() } else { find(workspace, &mut |mark| marks.contains(&mark)) })
}

pub fn vouch_for_answer(workspace: &Workspace) -> Result<Response> {
    let (marks, name) = (marks(workspace)?, Path::new(answer::FILE));
    let path = Path::new(&workspace.output_path).join(name);
    let is_own = fs::symlink_metadata(&path).is_ok_and(|found| !marks.contains(&mark(&path, name, &found)));
    Ok(if is_own { Response::Done } else { Response::NotFound })
}

/// Each run on a claim has its own, which a later run of the same name replaces.
fn list_of(workspace: &Workspace) -> PathBuf {
    Path::new(&workspace.path).join(lists()).join(workspace.guest.as_deref().unwrap_or("_"))
}

/// Relative to the workspace. It is in the home directory, so that a list outlives its pod and is no output.
pub fn lists() -> PathBuf {
    Path::new(pod::HOME_DIR).join(".agentrun-leftovers")
}

fn marks(workspace: &Workspace) -> io::Result<HashSet<u64>> {
    let list = list_of(workspace);
    // Opening a pipe that was put there would never return.
    let bytes = if list.is_file() { fs::read(&list)? } else { Vec::new() };
    Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}

/// The entries whose marks pass `test`, among those that an earlier run or an input can have left.
fn find(workspace: &Workspace, test: &mut dyn FnMut(u64) -> bool) -> HashSet<PathBuf> {
    let (root, mut found) = (Path::new(&workspace.output_path), Vec::new());
    let names = match workspace.guest {
        Some(_) if !workspace.keeps_its_work() => children(root, Path::new("")).unwrap_or_default(),
        _ => vec![answer::FILE.into(), transfer::PATCH.into()],
    };
    for name in names {
        visit(root, name, test, &mut found);
    }
    found.into_iter().collect()
}

/// Says whether the entry and all that is in it passed.
fn visit(root: &Path, name: PathBuf, test: &mut dyn FnMut(u64) -> bool, found: &mut Vec<PathBuf>) -> bool {
    let path = root.join(&name);
    let Ok(metadata) = fs::symlink_metadata(&path) else { return false };
    let (mut passed, start) = (test(mark(&path, &name, &metadata)), found.len());
    if metadata.is_dir() && name.iter().count() < MAX_DEPTH {
        for child in children(root, &name).unwrap_or_default() {
            passed &= visit(root, child, test, found);
        }
    }
    if passed {
        found.truncate(start);
        found.push(name);
    }
    passed
}

fn children(root: &Path, name: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(root.join(name))?.map(|child| Ok(name.join(child?.file_name()))).collect()
}

/// Any write changes it, even of the same bytes under the same modification time. A link's covers its target.
/// It is FNV-1a, because a pod of a later release must get the same number.
fn mark(path: &Path, name: &Path, metadata: &Metadata) -> u64 {
    let target = metadata.is_symlink().then(|| fs::metadata(path).ok()).flatten();
    let numbers = target.iter().chain([metadata]).flat_map(|found| {
        [found.len().cast_signed(), found.mtime(), found.mtime_nsec(), found.ctime(), found.ctime_nsec()]
    });
    let bytes = name.as_os_str().as_bytes().iter().copied().chain(numbers.flat_map(i64::to_le_bytes));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
