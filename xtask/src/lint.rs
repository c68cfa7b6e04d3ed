//! rustfmt and clippy, on the host's workspace and the BPF one.

use anyhow::Result;

use crate::ebpf;
use crate::host::Host;

const FORMAT: [&str; 3] = ["fmt", "--all", "--check"];
const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

pub fn run(host: &Host) -> Result<()> {
    host.cargo().args(FORMAT).run()?;
    host.cargo().args(FORMAT).args(["--manifest-path", ebpf::MANIFEST]).run()?;
    host.cargo()
        .args(["clippy", "--locked", "--workspace", "--all-targets"])
        .args(DENY_WARNINGS)
        .run()?;
    // The BPF target has no test harness, so its programs and libraries are all there is.
    ebpf::Toolchain::install(host)?.cargo("clippy")?.args(DENY_WARNINGS).run()?;
    Ok(())
}
