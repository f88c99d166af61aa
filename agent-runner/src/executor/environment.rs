//! What commands and programs find when they start: their variables, and the directories that those name.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use agentrun_protocol::assignment::Workspace;

use super::git;
use crate::settings;

/// For an image that sets no PATH.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// For an id that the image has no name for. The default image calls it the same.
const DEFAULT_USER: &str = "sandbox";

pub type Environment = BTreeMap<OsString, OsString>;

/// The container's environment, less the executor's settings, and with the run's directories and some defaults.
pub fn enter(workspace: &Workspace) -> Environment {
    let inherited = std::env::vars_os().filter(|(name, _)| !name.as_bytes().starts_with(settings::PREFIX.as_bytes()));
    let mut environment: Environment = inherited.collect();
    for (name, directory) in
        [("AGENTRUN_INPUT_DIR", &workspace.input_path), ("AGENTRUN_OUTPUT_DIR", &workspace.output_path)]
    {
        create(directory.as_ref());
        environment.insert(name.into(), directory.into());
    }
    if let Some(home) = std::env::var_os("HOME") {
        create(home.as_ref());
        // Where `pip install --user` and its like put programs. An agent's must not stand in for a scorer's `sh`.
        let installed = Path::new(&home).join(".local/bin").into_os_string();
        let image = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
        let path = if workspace.is_scored_copy() { [image, installed] } else { [installed, image] };
        environment.insert("PATH".into(), path.join(":".as_ref()));
    }
    add_defaults(&mut environment);
    environment
}

/// What the image or the spec sets wins.
fn add_defaults(environment: &mut Environment) {
    let user = ["USER", "LOGNAME"].iter().find_map(|name| environment.get(OsStr::new(name)).cloned());
    let user = user.unwrap_or_else(|| {
        let users = std::fs::read("/etc/passwd").unwrap_or_default();
        user_name(&String::from_utf8_lossy(&users), rustix::process::getuid().as_raw()).into()
    });
    // Python holds back what it prints to a pipe or a file, which then comes out of order, or not at all after a kill.
    let defaults = [("USER", user.clone()), ("LOGNAME", user), ("PYTHONUNBUFFERED", "1".into())];
    let git = git::install_defaults().map(|file| ("GIT_CONFIG_SYSTEM", file.into()));
    for (name, value) in defaults.into_iter().chain(git) {
        environment.entry(name.into()).or_insert(value);
    }
}

fn user_name(passwd: &str, id: u32) -> &str {
    let named = passwd.lines().find_map(|line| {
        let mut fields = line.split(':');
        fields.next().filter(|_| fields.nth(1).is_some_and(|field| field.parse() == Ok(id)))
    });
    named.unwrap_or(if id == 0 { "root" } else { DEFAULT_USER })
}

/// A run on a full volume can still read it, and whatever tries to write there reports the cause.
fn create(directory: &Path) {
    if let Err(error) = std::fs::create_dir_all(directory) {
        tracing::warn!(%error, directory = %directory.display(), "can't create a directory");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_has_the_images_name_or_else_ours() {
        let passwd = "other:x:7:1000::/:\nnode:x:1000:1000::/home/node:/bin/sh\n";
        assert_eq!([1000, 1001, 0].map(|id| user_name(passwd, id)), ["node", "sandbox", "root"]);
    }
}
