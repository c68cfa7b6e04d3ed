//! Keeps other users out of the stored state and the pins. Whoever could write there could change
//! the policy.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use nix::sys::stat::{Mode, umask};
use ratelimit_api::paths::{Instance, STATE};
use tracing::warn;

const PRIVATE: u32 = 0o700;

/// Sets the existing folders of `instance` to mode 0700, and this process's umask to 077.
pub fn enforce(instance: &Instance) {
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let state = [
        STATE.into(),
        instance.state(),
        instance.list_copies(),
        instance.fleet(),
        instance.spool(),
    ];
    let folders = state.into_iter().chain([Instance::all_pins(), instance.pins()]);
    for folder in folders.filter(|folder| has_other_mode(folder)) {
        if let Err(cause) = fs::set_permissions(&folder, Permissions::from_mode(PRIVATE)) {
            warn!("cannot make {} private: {cause}", folder.display());
        }
    }
}

fn has_other_mode(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|it| it.is_dir() && it.permissions().mode() & 0o777 != PRIVATE)
}
