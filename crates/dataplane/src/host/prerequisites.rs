//! What the filter needs of the kernel and of this process.

use std::fs;

use anyhow::{Result, anyhow};
use aya::{EbpfError, programs::ProgramError};
use caps::{CapSet, Capability};
use nix::{
    mount::{MsFlags, mount},
    sys::{
        statfs::{BPF_FS_MAGIC, statfs},
        statvfs::FsFlags,
    },
    unistd::{getpid, getppid},
};
use ratelimit_api::paths::BPF_FS;

use super::{
    Finding, Severity,
    release::{Release, Version},
};
use crate::kernel::Filter;

/// The first mainline kernel with all that the program uses.
const OLDEST_KERNEL: Version =
    if cfg!(target_arch = "aarch64") { Version(6, 0) } else { Version(5, 18) };

/// Tries to load the program, where this process is allowed to.
pub fn kernel() -> Finding {
    const CHECK: &str = "kernel";
    let release = Release::running();
    let name = &release.name;
    if capabilities().severity != Severity::Ok {
        return Finding::ok(CHECK, format!("Linux {name}; not tried, for lack of privileges"));
    }
    match Filter::try_loading() {
        Ok(()) => Finding::ok(CHECK, format!("Linux {name} loads the filter")),
        Err(error) => too_old(&release, &error).unwrap_or_else(|| {
            let detail = format!("Linux {name} does not load the filter: {}", first_line(&error));
            Finding::problem(CHECK, detail, "`ratelimit run` prints the kernel's whole answer")
        }),
    }
}

pub fn egress_program() -> Finding {
    const CHECK: &str = "TC program";
    if capabilities().severity != Severity::Ok {
        return Finding::ok(CHECK, "not tried, for lack of privileges");
    }
    match Filter::try_loading_egress() {
        Ok(()) => Finding::ok(CHECK, "loads"),
        Err(error) => Finding::warning(
            CHECK,
            format!("does not load, so replies to the host are limited: {}", first_line(&error)),
            "boot a kernel with CONFIG_NET_CLS_BPF and CONFIG_NET_SCH_INGRESS",
        ),
    }
}

/// Names the kernel's version as the likely cause, if `error` is its refusal of a map or program.
pub fn blame_old_kernel(error: anyhow::Error) -> anyhow::Error {
    too_old(&Release::running(), &error).map_or(error, |finding| anyhow!(finding.sentence()))
}

fn too_old(release: &Release, error: &anyhow::Error) -> Option<Finding> {
    let refused = error.downcast_ref::<EbpfError>().is_some()
        || matches!(error.downcast_ref(), Some(ProgramError::LoadError { .. }));
    (refused && release.is_before(OLDEST_KERNEL)).then(|| {
        let (name, cause) = (&release.name, first_line(error));
        Finding::problem(
            "kernel",
            format!("Linux {name} is too old to load the filter ({cause})"),
            format!("boot Linux {OLDEST_KERNEL} or later, or a kernel with its BPF features"),
        )
    })
}

/// The verifier's log can have thousands of lines.
fn first_line(error: &anyhow::Error) -> String {
    error.root_cause().to_string().lines().next().unwrap_or_default().to_owned()
}

/// The program keeps counters and cached verdicts for each CPU, and updates them without a lock.
pub fn preemption() -> Finding {
    const CHECK: &str = "preemption";
    let release = Release::running();
    if !release.receive_threads_preempt(|| release.configuration()) {
        return Finding::ok(CHECK, "each CPU handles one packet at a time");
    }
    Finding::problem(
        CHECK,
        format!(
            "on this PREEMPT_RT kernel ({}) receive threads preempt each other, which would \
             corrupt the filter's per-CPU state",
            release.name
        ),
        "boot a kernel without PREEMPT_RT, or one built with CONFIG_PREEMPT_RT_NEEDS_BH_LOCK=y",
    )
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
