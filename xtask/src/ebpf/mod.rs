//! Compiles the XDP programs into the objects that are committed and embedded.

mod toolchain;
pub mod wrapper;

use std::fs;

use anyhow::{Result, ensure};

pub use self::toolchain::Toolchain;
use crate::host::Host;

pub const MANIFEST: &str = "ratelimit-ebpf/Cargo.toml";

/// Each binary of the BPF workspace, and where its object is committed.
const OBJECTS: [(&str, &str); 2] =
    [("ratelimit", "crates/dataplane/bpf/ratelimit.o"), ("bench", "bench/bpf/bench.o")];

pub fn build(host: &Host, check: bool) -> Result<()> {
    let toolchain = Toolchain::install(host)?;
    toolchain.cargo("build")?.args(check.then_some("--locked")).run()?;
    for (binary, committed) in OBJECTS {
        let object = toolchain.stripped(binary)?;
        if fs::read(host.root.join(committed)).is_ok_and(|old| old == object) {
            eprintln!("{committed} matches its source");
            continue;
        }
        ensure!(
            !check,
            "{committed} differs from its source: run `cargo xtask build-ebpf` and commit it"
        );
        host.sh.write_file(committed, &object)?;
        eprintln!("Wrote {committed} ({} bytes)", object.len());
    }
    Ok(())
}
