//! What the filter needs of the kernel and of this process.

use std::fs;

use anyhow::{Result, anyhow};
use caps::{CapSet, Capability};
use nix::{
    mount::{MsFlags, mount},
    sys::{
        statfs::{BPF_FS_MAGIC, statfs},
        statvfs::FsFlags,
        utsname::uname,
    },
    unistd::{getpid, getppid},
};
use ratelimit_api::paths::BPF_FS;

use super::Finding;

/// The first kernel with multi-buffer XDP.
const OLDEST_KERNEL: (u32, u32) = (5, 18);

pub fn kernel() -> Finding {
    judge_kernel(&release())
}

pub(super) fn kernel_is_before(version: (u32, u32)) -> bool {
    is_before(&release(), version)
}

fn release() -> String {
    uname().map(|name| name.release().to_string_lossy().into_owned()).unwrap_or_default()
}

fn is_before(release: &str, version: (u32, u32)) -> bool {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map_while(|n| n.parse().ok());
    numbers.next().zip(numbers.next()).is_some_and(|own| own < version)
}

fn judge_kernel(release: &str) -> Finding {
    let (major, minor) = OLDEST_KERNEL;
    if is_before(release, OLDEST_KERNEL) {
        let fix = format!("boot a kernel of version {major}.{minor} or later");
        return Finding::problem("kernel", format!("Linux {release} is too old"), fix);
    }
    Finding::ok("kernel", format!("Linux {release}"))
}

pub fn capabilities() -> Finding {
    const CHECK: &str = "capabilities";
    let missing: Vec<_> = [Capability::CAP_BPF, Capability::CAP_NET_ADMIN, Capability::CAP_PERFMON]
        .into_iter()
        // The kernel takes CAP_SYS_ADMIN for any of these when it loads a program.
        .filter(|&needed| !has(needed) && !has(Capability::CAP_SYS_ADMIN))
        .map(|needed| needed.to_string())
        .collect();
    if !missing.is_empty() {
        let detail = format!("this process lacks the privileges {}", missing.join(", "));
        return Finding::problem(CHECK, detail, "run it as root, with `sudo`");
    }
    if in_user_namespace() {
        let detail = "this process is in a user namespace, whose privileges do not cover BPF";
        return Finding::problem(CHECK, detail, "run it on the host itself, with `sudo`");
    }
    Finding::ok(CHECK, "CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON")
}

fn has(capability: Capability) -> bool {
    caps::has_cap(None, CapSet::Effective, capability).unwrap_or(false)
}

fn in_user_namespace() -> bool {
    fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]))
}

pub fn bpf_file_system() -> Finding {
    const CHECK: &str = "BPF file system";
    let absent = format!("no BPF file system is mounted at {BPF_FS}");
    match statfs(BPF_FS).ok().filter(|found| found.filesystem_type() == BPF_FS_MAGIC) {
        Some(found) if found.flags().contains(FsFlags::ST_RDONLY) => Finding::problem(
            CHECK,
            format!("{BPF_FS} is read-only"),
            format!(
                "run `sudo mount -o remount,rw {BPF_FS}`, or in a systemd unit set \
                 `ProtectKernelTunables=no`"
            ),
        ),
        Some(_) => Finding::ok(CHECK, format!("mounted at {BPF_FS}")),
        None if has(Capability::CAP_SYS_ADMIN) => {
            Finding::warning(CHECK, absent, format!("`ratelimit run` mounts it, or {}", by_hand()))
        }
        None => Finding::problem(CHECK, absent, by_hand()),
    }
}

fn by_hand() -> String {
    format!("run `sudo mount -t bpf bpf {BPF_FS}`")
}

/// Mounts the BPF file system if there is none, and returns whether it did.
pub fn mount_bpf_file_system() -> Result<bool> {
    let finding = bpf_file_system();
    if finding.fix.is_none() {
        return Ok(false);
    }
    finding.require()?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("bpf"), BPF_FS, Some("bpf"), flags, Some("mode=700")).map_err(|error| {
        anyhow!("cannot mount a BPF file system at {BPF_FS} ({}); {}", error.desc(), by_hand())
    })?;
    Ok(true)
}

/// Whether this process has mounts of its own, as under `ip netns exec`, that end with it.
pub fn mounts_are_private() -> bool {
    let namespace = |process| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
    namespace(getpid()).zip(namespace(getppid())).is_some_and(|(own, parents)| own != parents)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Severity;

    #[test]
    fn kernel_versions_compare_as_numbers() {
        for old in ["4.19.0-26-amd64", "5.4.0", "5.15.0-91-generic", "2.6.78"] {
            assert_eq!(judge_kernel(old).severity, Severity::Problem, "{old}");
        }
        for new in ["5.18.0", "6.1.0-18-cloud-amd64", "6.12-rc1", "10.0.1"] {
            assert_eq!(judge_kernel(new).severity, Severity::Ok, "{new}");
        }
    }
}
