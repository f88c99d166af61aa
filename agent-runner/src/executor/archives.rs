//! Inputs into the workspace and outputs out of it. The runner can't see the workspace, so this is done here.

use std::ffi::OsString;
use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use agentrun_protocol::archive::{self, Error, Limits, Links};
use agentrun_protocol::assignment::Workspace;
use agentrun_protocol::pod;
use anyhow::{Result, bail};

use crate::link::Response;

pub fn unpack(directory: &Path, incoming: impl Read) -> Result<Response> {
    match archive::unpack(incoming, directory, Links::Verbatim, Limits::FILES) {
        Err(Error::File { path, source })
            if matches!(source.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge) =>
        {
            bail!("the workspace has no room for {path}; raise spec.sandbox.workspace.size")
        }
        unpacked => Ok(Response::Moved(unpacked?)),
    }
}

pub fn pack(workspace: &Workspace, out: impl Write) -> Result<Response> {
    let root = match fs::canonicalize(&workspace.output_path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Response::Done),
        root => root?,
    };
    // Whatever is mounted within the workspace is read-only data that the user already has.
    let mut foreign = mount_points(&fs::read("/proc/self/mountinfo")?);
    foreign.push(fs::canonicalize(&workspace.path)?.join(pod::HOME_DIR));
    let exclude: Vec<PathBuf> = foreign.iter().filter_map(|path| Some(path.strip_prefix(&root).ok()?.into())).collect();
    let is_excluded = |name: OsString| exclude.iter().any(|excluded| *excluded == name);
    if fs::read_dir(&root).is_ok_and(|children| children.flatten().map(|child| child.file_name()).all(is_excluded)) {
        return Ok(Response::Done);
    }
    Ok(Response::Moved(archive::pack(&root, &exclude, Links::Verbatim, Limits::FILES, out)?))
}

/// The fifth field of each line, in which a backslash begins a byte in octal.
fn mount_points(mountinfo: &[u8]) -> Vec<PathBuf> {
    let unescape = |field: &[u8]| {
        let mut pieces = field.split(|byte| *byte == b'\\');
        let mut path = pieces.next()?.to_vec();
        for piece in pieces {
            let (digits, rest) = piece.split_at_checked(3)?;
            path.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
            path.extend(rest);
        }
        Some(OsString::from_vec(path).into())
    };
    let lines = mountinfo.split(|byte| *byte == b'\n');
    lines.filter_map(|line| unescape(line.split(|byte| *byte == b' ').nth(4)?)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mount_points_may_hold_spaces() {
        let mountinfo = b"1 0 0:1 / / ro - 9p none rw\n2 1 0:2 /sub /workspace/my\\040data ro - 9p none ro\n";
        assert_eq!(mount_points(mountinfo), [Path::new("/"), Path::new("/workspace/my data")]);
    }
}
