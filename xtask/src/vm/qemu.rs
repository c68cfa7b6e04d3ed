//! QEMU from Debian's backports, since the release's own cannot emulate an igb card.
//!
//! It is unpacked into the cache, so that it replaces no package of this machine.

use std::fs::{self, File};

use anyhow::Result;
use xshell::{Cmd, cmd};

use super::Series;
use crate::host::Host;

/// Ends a guest that hangs.
const TIME_LIMIT: &str = "90m";

pub fn command(host: &Host, series: Series) -> Result<Cmd<'_>> {
    let (package, program) = match series {
        Series::Arm64 => ("qemu-system-arm", "qemu-system-aarch64"),
        _ => ("qemu-system-x86", "qemu-system-x86_64"),
    };
    let folder = host.unpacked(package, ("bookworm-backports", "amd64"), |archive| {
        let install = ["--simulate", "--no-install-recommends", "--reinstall", "install"];
        let plan = archive.apt("apt-get").args(install).arg(package).read()?;
        let packages =
            plan.lines().filter_map(|step| step.strip_prefix("Inst ")?.split(' ').next());
        Ok(packages.map(str::to_owned).collect())
    })?;
    let libraries = ["lib", "usr/lib"].map(|lib| folder.join(lib).join("x86_64-linux-gnu"));
    let qemu = cmd!(host.sh, "timeout --foreground {TIME_LIMIT} {folder}/usr/bin/{program}");
    let firmware = ["qemu", "seabios"].map(|name| folder.join("usr/share").join(name));
    Ok(firmware
        .iter()
        .fold(qemu, |qemu, folder| qemu.arg("-L").arg(folder))
        .env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?))
}

/// Whether KVM can run a guest here. Without the CPU's VMX or SVM, a `/dev/kvm` is a software
/// hypervisor such as PVM, under which an ordinary kernel hangs while it boots.
pub fn has_kvm() -> bool {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpus.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"))
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}
