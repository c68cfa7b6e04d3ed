//! Runs cargo and finds what it built.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use xshell::Cmd;

use super::Host;

/// The executables of one `cargo build`.
pub struct Built(Vec<Executable>);

#[derive(Deserialize)]
pub struct Executable {
    #[serde(rename = "executable")]
    pub path: PathBuf,
    manifest_path: PathBuf,
    target: Target,
    profile: Profile,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

impl Host {
    /// Cargo, without the variables that describe xtask itself: build scripts watch them, and
    /// would run again whenever `cargo xtask` and plain `cargo` alternate.
    pub fn cargo(&self) -> Cmd<'_> {
        env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
            .fold(self.sh.cmd("cargo"), Cmd::env_remove)
    }

    pub fn build(&self, args: &[&str]) -> Result<Built> {
        Built::by(self.cargo().arg("build").args(args))
    }

    /// The folder of the Rust toolchain.
    pub fn sysroot(&self) -> Result<PathBuf> {
        Ok(self.sh.cmd("rustc").args(["--print", "sysroot"]).read()?.into())
    }
}

impl Built {
    /// Runs a `cargo build`.
    pub fn by(build: Cmd) -> Result<Self> {
        eprintln!("$ {build}");
        let messages = build.arg("--message-format=json-render-diagnostics").read()?;
        // Messages of any other shape are about libraries and build scripts.
        Ok(Self(messages.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()))
    }

    pub fn test(&self, name: &str) -> Result<&Path> {
        let test = self.tests().find(|built| built.name() == name);
        Ok(&test.with_context(|| format!("cargo built no `{name}` tests"))?.path)
    }

    pub fn program(&self, name: &str) -> Result<&Path> {
        let program = self.0.iter().find(|built| !built.profile.test && built.name() == name);
        Ok(&program.with_context(|| format!("cargo built no program `{name}`"))?.path)
    }

    pub fn tests(&self) -> impl Iterator<Item = &Executable> {
        self.0.iter().filter(|built| built.profile.test)
    }
}

impl Executable {
    pub fn name(&self) -> &str {
        &self.target.name
    }

    /// The folder of its package, where cargo would run it.
    pub fn folder(&self) -> &Path {
        self.manifest_path.parent().expect("a manifest is in a folder")
    }
}
