//! What cannot work gets one sentence with the remedy, and changes nothing.

use std::{fs, io, os::unix::process::CommandExt};

use nix::{
    errno::Errno,
    libc,
    unistd::{Gid, Group, Uid, setgid, setgroups, setuid},
};
use ratelimit_tests::{Limiter, Outcome, Testbed};

use super::{FLOODER, OTHER, lifecycle::pins, volleys};

const NOBODY: u32 = 65_534;
const STRANGER: u32 = 65_533;
/// The personality under which `uname` reports Linux 2.6.
const UNAME26: libc::c_ulong = 0x0002_0000;

#[track_caller]
fn assert_refused(outcome: &Outcome, words: &[&str]) {
    outcome.assert_fails(1, words);
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:?}");
}

/// Runs a copy of the binary, since the checkout may be closed to others.
fn run_as(bed: &Testbed, user: u32, groups: &[u32], arguments: &str) -> Outcome {
    const COPY: &str = "/run/ratelimit-copy";
    let binary = bed.limiter().command("").get_program().to_owned();
    // Were the copy open here, another test's fork would inherit it, and it could not be run.
    if !bed.server.run(|| Ok(fs::exists(COPY)?)).unwrap() {
        ratelimit_tests::output_of(bed.server.command("cp").arg(binary).arg(COPY)).unwrap();
    }
    let groups: Vec<_> = groups.iter().copied().map(Gid::from_raw).collect();
    let become_user = move || -> io::Result<()> {
        setgroups(&groups)?;
        setgid(Gid::from_raw(user))?;
        Ok(setuid(Uid::from_raw(user))?)
    };
    let mut command = Limiter::new(COPY, &bed.server).command(arguments);
    // SAFETY: between fork and exec, the closure only makes system calls.
    unsafe { command.pre_exec(become_user) };
    Outcome::of(&mut command)
}

#[test]
fn a_start_that_cannot_work_leaves_nothing_behind() {
    let bed = Testbed::new();
    assert_refused(&bed.run("run eth0 eth7 --rate 1"), &["eth7", "choose from", "eth0"]);
    assert_refused(&run_as(&bed, NOBODY, &[], "run eth0 --rate 1"), &["CAP_BPF", "sudo"]);

    for (limit, word) in [
        ("--rate 0", "zero"),
        ("--rate -5", "not a rate"),
        ("--rate fast", "1000/s"),
        ("--rate 200M/s", "at most"),
        ("--rate 1 --burst 0", "burst"),
        ("--burst 5", "needs a rate"),
        ("--rate 1/day --burst 1G", "30 years"),
        ("--rate 5 --burst 5 --algorithm fixed-window", "no burst"),
        ("--bandwidth 10mb", "10mb"),
    ] {
        bed.run(&format!("run eth0 {limit}")).assert_fails(2, &[word]);
    }
    assert_eq!((bed.program_id(), pins(&bed, "")), (None, vec![]));
}

/// As on RHEL 9, which calls itself 5.14 and has the BPF features of later kernels.
#[test]
fn a_kernel_with_an_old_name_is_judged_by_what_it_loads() {
    let bed = Testbed::new();
    let on_old_name = |arguments| {
        let mut command = bed.limiter().command(arguments);
        // SAFETY: the call takes no pointer.
        let report_2_6 = || Ok(Errno::result(unsafe { libc::personality(UNAME26) }).map(drop)?);
        // SAFETY: between fork and exec, the closure only makes a system call.
        unsafe { command.pre_exec(report_2_6) };
        command
    };
    let doctor = Outcome::of(&mut on_old_name("doctor eth0"));
    assert!(doctor.code == 0 && doctor.stdout.contains("Linux 2.6."), "{doctor:?}");
    let _daemon = bed.start_command(on_old_name("run eth0 --rate 3/hour"));
    assert_eq!(volleys(&bed, [FLOODER]), [3]);
}

#[test]
fn a_running_filter_is_not_disturbed() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 3/hour --instance first");
    let program = bed.program_id();
    assert_eq!(volleys(&bed, [FLOODER]), [3]);
    assert_refused(&bed.run("run eth0 --rate 9 --instance first"), &["already running", "stop it"]);
    // To another instance, the first one's program is a foreign one.
    assert_refused(
        &bed.run("run lo eth0 --rate 9"),
        &["XDP program", "--instance first detach eth0"],
    );
    assert!(!bed.server.ip("link show lo").unwrap().contains("xdp"));
    bed.run("detach eth0");
    for limit in ["--rate 0", "--burst 1G", "203.0.113.300 --rate 1", "--rate 1 --for 0s", ""] {
        bed.run(&format!("set {limit} --instance first")).assert_fails(2, &[]);
    }
    bed.ok("status --instance first");
    assert_eq!((bed.program_id(), pins(&bed, "").len()), (program, 1));
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [0, 3]);
}

#[test]
fn only_root_and_the_configured_group_may_use_the_socket() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 3/hour");
    let deny = |user, groups: &[u32]| run_as(&bed, user, groups, "deny 203.0.113.7");
    assert_refused(&deny(NOBODY, &[]), &["permission denied", "sudo"]);

    let group = Group::from_gid(Gid::from_raw(NOBODY)).unwrap().unwrap();
    bed.write_config(&format!("group = '{}'", group.name));
    bed.ok("reload");
    assert_refused(&deny(STRANGER, &[]), &["permission denied"]);
    assert_refused(&run_as(&bed, STRANGER, &[], "stats"), &["permission denied"]);
    assert_eq!(volleys(&bed, [FLOODER]), [3]);
    assert_eq!([deny(NOBODY, &[]).code, deny(STRANGER, &[NOBODY]).code], [0, 0]);

    bed.write_config("# Nothing.");
    bed.ok("reload");
    assert_refused(&deny(NOBODY, &[]), &["permission denied"]);
}

#[test]
fn check_needs_no_root() {
    let bed = Testbed::new();
    bed.write_config("[default]\nrate = 5");
    let check = run_as(&bed, NOBODY, &[], &format!("check --config {}", Limiter::CONFIG));
    assert_eq!(check.code, 0, "{check:?}");
}
