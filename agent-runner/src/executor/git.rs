//! Git's defaults in a sandbox. They are system settings, which every other kind overrides.

use std::fs;
use std::path::PathBuf;

use crate::link::{GIT_DEFAULTS, GIT_SETTINGS_FILE};

const SYSTEM_FILE: &str = "/etc/gitconfig";

/// The file for `GIT_CONFIG_SYSTEM` to name, unless the defaults could go into git's own.
///
/// That one is better where it can be written, since `git config --system` must go on working there.
pub fn install_defaults() -> Option<PathBuf> {
    // Any other process is not in a container of its own.
    if rustix::process::getpid().is_init() {
        let own = fs::read(SYSTEM_FILE).unwrap_or_default();
        if fs::write(SYSTEM_FILE, [GIT_DEFAULTS.as_bytes(), &own].concat()).is_ok() {
            return None;
        }
    }
    Some(std::env::current_exe().ok()?.with_file_name(GIT_SETTINGS_FILE))
}
