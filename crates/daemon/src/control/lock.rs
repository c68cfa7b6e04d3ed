//! The lock that allows only one daemon for each instance.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    process,
};

use anyhow::{Context, Result, bail};
use ratelimit_api::paths::{Instance, RUNTIME};

/// The kernel releases it when its holder dies.
pub struct InstanceLock {
    path: PathBuf,
    _file: File,
}

impl InstanceLock {
    pub fn take(instance: &Instance) -> Result<Self> {
        let path = instance.lock();
        let locked = create_runtime_folder()
            .and_then(|()| lock(&path))
            .with_context(|| format!("cannot create {}; try `sudo`", path.display()))?;
        let Some(file) = locked else {
            let pid = fs::read_to_string(&path).unwrap_or_default();
            bail!(
                "a daemon is already running (pid {}); change it with {} or {}, stop it, or give \
                 this one its own --instance",
                pid.trim(),
                instance.command("set"),
                instance.command("reload"),
            );
        };
        // With the lock taken, any socket file is left over from a crash.
        fs::remove_file(instance.socket()).ok();
        Ok(Self { path, _file: file })
    }
}

fn create_runtime_folder() -> io::Result<()> {
    match DirBuilder::new().create(RUNTIME) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        // Whatever the umask, the group must be able to reach the socket, and nobody else to
        // replace it.
        created => {
            created.and_then(|()| fs::set_permissions(RUNTIME, Permissions::from_mode(0o755)))
        }
    }
}

/// `None` if another process has it.
fn lock(path: &Path) -> io::Result<Option<File>> {
    loop {
        let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other?,
        }
        // The last holder may have removed the file after this process opened it.
        if file.metadata()?.nlink() > 0 {
            file.set_len(0)?;
            writeln!(file, "{}", process::id())?;
            return Ok(Some(file));
        }
    }
}

impl Drop for InstanceLock {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
