//! The machine that a task runs on: the checkout, the tool cache, cargo and packages.

mod archive;
pub mod cargo;
pub mod packages;

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use xshell::{Cmd, Shell};

pub struct Host {
    /// Starts in the checkout's root.
    pub sh: Shell,
    pub root: PathBuf,
    /// Tools and kernels, shared by all of this user's checkouts.
    pub cache: PathBuf,
}

impl Host {
    pub fn new() -> Result<Self> {
        let manifest = env::var_os("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
        let root = Path::new(&manifest).join("..").canonicalize()?;
        let sh = Shell::new()?;
        sh.change_dir(&root);
        // Debian leaves the administrator's tools out of a user's PATH.
        sh.set_var("PATH", format!("{}:/usr/sbin:/sbin", sh.var("PATH")?));
        let cache = dirs::cache_dir().context("no cache folder: set HOME or XDG_CACHE_HOME")?;
        let cache = sh.create_dir(cache.join("ratelimit"))?;
        Ok(Self { sh, root, cache })
    }

    /// `program` as root: through sudo, unless we are root already.
    pub fn as_root(&self, variables: &[(&str, &Path)], program: impl AsRef<OsStr>) -> Cmd<'_> {
        let command = match geteuid().is_root() {
            true => self.sh.cmd("env"),
            false => self.sh.cmd("sudo").arg("env"),
        };
        let assignments =
            variables.iter().map(|(name, value)| format!("{name}={}", value.display()));
        command.args(assignments).arg(program)
    }

    /// Keeps other checkouts from installing `what` until the result is dropped.
    pub fn lock(&self, what: &str) -> Result<File> {
        let file = File::create(self.cache.join(format!("{what}.lock")))?;
        file.lock()?;
        Ok(file)
    }
}

/// Runs a command on our terminal and passes its exit code on.
pub fn hand_over(command: Cmd) -> Result<ExitCode> {
    eprintln!("$ {command}");
    let status = Command::from(command).status()?;
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}
