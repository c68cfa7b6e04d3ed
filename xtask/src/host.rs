//! The machine that a task runs on: the checkout, the tool cache and cargo.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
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
        let cache = dirs::cache_dir().context("no cache folder: set HOME or XDG_CACHE_HOME")?;
        let cache = sh.create_dir(cache.join("ratelimit"))?;
        Ok(Self { sh, root, cache })
    }

    /// Cargo, without the variables that describe xtask itself: build scripts watch them, and
    /// would run again whenever `cargo xtask` and plain `cargo` alternate.
    pub fn cargo(&self) -> Cmd<'_> {
        env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
            .fold(self.sh.cmd("cargo"), Cmd::env_remove)
    }

    /// Keeps other checkouts from installing `what` until the result is dropped.
    pub fn lock(&self, what: &str) -> Result<File> {
        let file = File::create(self.cache.join(format!("{what}.lock")))?;
        file.lock()?;
        Ok(file)
    }
}
