//! The emulator: this machine's own, or else Debian's, unpacked into the cache.
//!
//! It is not installed, because apt would remove any backported qemu-utils to make room.

use anyhow::Result;
use xshell::{Cmd, cmd};

use crate::host::Host;

const PROGRAM: &str = "qemu-system-x86_64";

/// Ends a guest that hangs.
const TIME_LIMIT: &str = "90m";

pub fn command(host: &Host) -> Result<Cmd<'_>> {
    let sh = &host.sh;
    let limited = cmd!(sh, "timeout --foreground {TIME_LIMIT}");
    if let Ok(installed) = host.find(PROGRAM) {
        return Ok(limited.arg(installed));
    }
    let folder = host.unpacked("qemu", || {
        let plan = cmd!(sh, "apt-get --simulate --no-install-recommends install qemu-system-x86");
        let plan = plan.read()?;
        let packages =
            plan.lines().filter_map(|step| step.strip_prefix("Inst ")?.split(' ').next());
        Ok(packages.map(str::to_owned).collect())
    })?;
    let libraries = ["lib", "usr/lib"].map(|lib| folder.join(lib).join("x86_64-linux-gnu"));
    Ok(limited
        .arg(folder.join("usr/bin").join(PROGRAM))
        .env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?))
}
