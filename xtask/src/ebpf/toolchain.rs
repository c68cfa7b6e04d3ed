//! What stable Rust needs to compile for BPF: the source of `core`, and bpf-linker.

use std::env;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, cmd};

use super::{MANIFEST, wrapper};
use crate::host::Host;

/// Another compiler or linker gives other bytes, so both are pinned.
const RUST: &str = "1.95.0";
const LINKER: &str = "bpf-linker@0.13.0";
/// The LLVM that this Rust ships.
const LINKER_FEATURE: &str = "llvm-22";

pub const TARGET: &str = "bpfel-unknown-none";
const TARGET_DIR: &str = "target/ebpf";
const RUSTFLAGS: [&str; 5] = [
    // aya-ebpf wants an architecture for register layouts, which XDP never reads.
    "--cfg=bpf_target_arch=\"x86_64\"",
    // Compare-and-swap and 32-bit jumps.
    "-Ctarget-cpu=v3",
    // BTF is derived from debug information.
    "-Cdebuginfo=2",
    "-Clink-arg=--btf",
    // Otherwise clearing a few fields becomes a call that clears one byte at a time.
    "-Clink-arg=--disable-expand-memcpy-in-order",
];

pub struct Toolchain<'a> {
    host: &'a Host,
    linker: PathBuf,
}

impl<'a> Toolchain<'a> {
    pub fn install(host: &'a Host) -> Result<Self> {
        let sh = &host.sh;
        let version = cmd!(sh, "rustc --version").read()?;
        ensure!(
            version.split(' ').nth(1) == Some(RUST),
            "the XDP objects are built with Rust {RUST}, not {version}: \
             run `rustup toolchain install {RUST}`, then `cargo +{RUST} xtask ...`"
        );
        let _lock = host.lock("bpf-toolchain")?;
        host.install_rust_source()?;
        let folder = host.cache.join(format!("rust-{RUST}"));
        let linker = folder.join("bin/bpf-linker");
        if cmd!(sh, "{linker} --version").read().is_err() {
            eprintln!("Installing {LINKER} in {}", folder.display());
            install_linker(host, &host.sysroot()?, &folder)?;
        }
        Ok(Self { host, linker })
    }

    /// A cargo subcommand on the whole BPF workspace.
    pub fn cargo(&self, subcommand: &str) -> Result<Cmd<'a>> {
        Ok(self
            .host
            .cargo()
            .args([subcommand, "--manifest-path", MANIFEST, "--workspace", "--release"])
            .args(["--target", TARGET, "--target-dir", TARGET_DIR, "-Zbuild-std=core"])
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.join("\x1f"))
            .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &self.linker)
            .env("RUSTC_WRAPPER", env::current_exe()?)
            .env(wrapper::CHECKOUT, &self.host.root))
    }

    /// A built binary with its BTF but without DWARF, which is nine tenths of it.
    pub fn stripped(&self, binary: &str) -> Result<Vec<u8>> {
        let sh = &self.host.sh;
        let libdir = cmd!(sh, "rustc --print target-libdir").read()?;
        let objcopy = Path::new(&libdir).with_file_name("bin/rust-objcopy");
        let built = format!("{TARGET_DIR}/{TARGET}/release/{binary}");
        cmd!(sh, "{objcopy} --strip-debug {built} {built}.o").quiet().run()?;
        Ok(sh.read_binary_file(format!("{built}.o"))?)
    }
}

/// Links bpf-linker against rustc's own LLVM, so that no system LLVM is needed.
fn install_linker(host: &Host, sysroot: &Path, folder: &Path) -> Result<()> {
    let sh = &host.sh;
    let (llvm, name) = (sh.read_dir(sysroot.join("lib"))?.into_iter())
        .find_map(|path| {
            let name = path.file_name()?.to_str()?.to_owned();
            name.starts_with("libLLVM.so.").then_some((path, name))
        })
        .context("this Rust has no libLLVM of its own: install Rust with rustup")?;
    let prefix = folder.join("llvm");
    sh.remove_path(&prefix)?;
    let lib = sh.create_dir(prefix.join("lib"))?;
    symlink(&llvm, lib.join(name))?;
    symlink(&llvm, lib.join("libLLVM.so"))?;
    // LLVM does the heavy work, so an optimised linker would only take longer to install.
    host.cargo()
        .args(["install", LINKER, "--locked", "--force", "--debug", "--no-default-features"])
        .args(["--features", LINKER_FEATURE, "--root"])
        .arg(folder)
        .env("LLVM_PREFIX", prefix)
        .run()?;
    Ok(())
}
