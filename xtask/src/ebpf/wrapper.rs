//! xtask as cargo's `RUSTC_WRAPPER`, so that an object's bytes depend on its source alone.
//!
//! Cargo hashes the absolute path of `core` and of `ratelimit-common` into every symbol, and BTF
//! records file names. Flags can remap the names, but only a wrapper can replace the hash.

use std::convert::Infallible;
use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::toolchain::TARGET;

/// Holds the checkout's root, and tells xtask that cargo called it in place of rustc.
pub const CHECKOUT: &str = "RATELIMIT_XTASK_WRAPS_RUSTC";
const OWN_FOLDERS: [&str; 2] = ["ratelimit-ebpf", "crates"];

pub fn exec(checkout: &Path) -> Result<Infallible> {
    let mut args: Vec<OsString> = env::args_os().skip(1).collect();
    let for_bpf = args.iter().any(|arg| arg == TARGET);
    let hash = args.iter_mut().find(|arg| arg.as_encoded_bytes().starts_with(b"metadata="));
    if let Some(hash) = hash.filter(|_| for_bpf) {
        let package = format!("{}-{}", env::var("CARGO_PKG_NAME")?, env::var("CARGO_PKG_VERSION")?);
        *hash = format!("metadata={package}").into();
        let folder = env::current_dir()?;
        // The linker finds the project's own files by this name, and embeds the source lines
        // that the verifier quotes in its log.
        let name = match folder.strip_prefix(checkout) {
            Ok(own) if OWN_FOLDERS.iter().any(|it| own.starts_with(it)) => {
                format!("../{}", own.display())
            }
            _ => package,
        };
        // The two differ when cargo's home is behind a symbolic link. The last match applies.
        for path in [env::var("CARGO_MANIFEST_DIR")?, folder.display().to_string()] {
            args.push(format!("--remap-path-prefix={path}={name}").into());
        }
    }
    let (rustc, args) = args.split_first().context("cargo named no compiler")?;
    Err(Command::new(rustc).args(args).exec().into())
}
