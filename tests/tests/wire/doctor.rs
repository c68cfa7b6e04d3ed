//! `doctor` finds what is wrong, and the command that it prints puts it right.

use ratelimit_bench::rig::{Lane, Rig};
use ratelimit_dataplane::host::{Interfaces, drivers::demands_of};
use ratelimit_tests::{
    Outcome, Testbed,
    doctor::{examine, findings, follow},
    output_of,
};
use serde_json::Value;

fn the_one(findings: Vec<Value>, check: &str) -> Value {
    assert!(findings.len() == 1 && findings[0]["check"] == check, "{findings:?}");
    findings[0].clone()
}

/// In the test host, whose mounts and interfaces are its own.
fn shell(bed: &Testbed, command: &str) {
    output_of(bed.server.command("sh").args(["-c", command])).unwrap();
}

/// Expects `check` alone to fail, runs its command, and expects the filter to work then.
fn is_found_and_fixed(bed: &Testbed, check: &str) {
    let finding = the_one(examine(&bed.server, "eth0"), check);
    let fix = finding["fix"].as_str().unwrap();
    assert!(bed.run("doctor eth0").stdout.contains(fix));
    if finding["severity"] == "problem" {
        bed.run("run eth0").assert_fails(1, &[finding["detail"].as_str().unwrap(), fix]);
    }
    follow(&bed.server, fix);
    assert_eq!(examine(&bed.server, "eth0"), [] as [Value; 0]);
    let mut daemon = bed.start("--rate 1/hour --mode native");
    assert_eq!(bed.passes(&bed.udp("192.0.2.1"), 3), 1);
    daemon.stop();
}

#[test]
fn a_sound_host_passes_every_check_with_and_without_the_filter() {
    let bed = Testbed::new();
    let text = bed.ok("doctor");
    let checks = "kernel,capabilities,BPF file system,driver,MTU,channels,offloads,XDP program";
    checks.split(',').for_each(|check| assert!(text.contains(check), "no {check} in {text}"));
    assert!(examine(&bed.server, "eth0").is_empty() && bed.program_id().is_none());
    let _daemon = bed.start("--rate 100");
    assert!(examine(&bed.server, "eth0").is_empty());
    let unknown = bed.run("doctor eth7");
    assert!(unknown.code != 0 && unknown.stderr.contains("eth0"), "{unknown:?}");
}

#[test]
fn an_interface_that_is_down() {
    let bed = Testbed::new();
    bed.server.ip("link set eth0 down").unwrap();
    is_found_and_fixed(&bed, "state");
}

#[test]
fn a_missing_or_read_only_bpf_file_system() {
    let bed = Testbed::new();
    for damage in [
        "umount /sys/fs/bpf",
        "mount -o remount,ro /sys/fs/bpf",
        "mount -o remount,bind,ro /sys/fs/bpf",
    ] {
        shell(&bed, damage);
        is_found_and_fixed(&bed, "BPF file system");
    }
}

#[test]
fn a_foreign_program_in_either_mode() {
    let bed = Testbed::new();
    let mut foreign = Rig::load(1).unwrap().idle(Lane::Linear).unwrap();
    foreign.pin(&bed.server, "/sys/fs/bpf/foreign").unwrap();
    for mode in ["xdpdrv", "xdpgeneric"] {
        bed.server.ip(&format!("link set eth0 {mode} pinned /sys/fs/bpf/foreign")).unwrap();
        assert!(bed.run("doctor eth0").stdout.contains("drop_linear"));
        is_found_and_fixed(&bed, "XDP program");
    }
}

/// `ip` cannot remove a link, so it must not be the advice.
#[test]
fn another_instance_whose_daemon_has_died() {
    let bed = Testbed::new();
    bed.start("--instance other").kill();
    let binary = std::path::absolute(std::env::var("RATELIMIT_BIN").unwrap()).unwrap();
    let fix = the_one(examine(&bed.server, "eth0"), "XDP program")["fix"].to_string();
    let command = fix.split('`').find_map(|part| part.strip_prefix("sudo ratelimit ")).expect(&fix);
    shell(&bed, &format!("'{}' {command}", binary.display()));
    assert!(examine(&bed.server, "eth0").is_empty());
}

#[test]
fn missing_capabilities() {
    let bed = Testbed::new();
    let with_only = |capabilities: &str| {
        let mut command = bed.server.command("setpriv");
        command.args(["--inh-caps=-all", &format!("--bounding-set=-all,{capabilities}")]);
        command.arg(bed.limiter().command("").get_program()).args(["doctor", "eth0", "--json"]);
        findings(&Outcome::of(&mut command), "eth0")
    };
    let finding = the_one(with_only("+net_admin"), "capabilities");
    assert!(finding["detail"].as_str().unwrap().ends_with("CAP_BPF, CAP_PERFMON"), "{finding}");
    assert!(finding["fix"].as_str().unwrap().contains("sudo"));
    assert!(with_only("+net_admin,+bpf,+perfmon").is_empty());
}

#[test]
fn a_failed_native_attach_gives_the_same_diagnosis() {
    let bed = Testbed::new();
    bed.server.ip("link add br0 type bridge\nlink set br0 up").unwrap();
    let finding = the_one(examine(&bed.server, "br0"), "driver");
    let words = ["detail", "fix"].map(|key| finding[key].as_str().unwrap());
    bed.run("run br0 --mode native").assert_fails(1, &words);
    let _daemon = bed.limiter().start("br0").unwrap();
    let status = bed.ok("status");
    assert!(status.contains("generic mode") && status.contains(words[0]), "{status}");
}

/// No emulator has these cards, so a veth with all its queues in use stands in.
#[test]
fn what_a_clouds_card_demands() {
    for driver in ["ena", "gve"] {
        let bed = Testbed::new();
        let queues = "numrxqueues 8 numtxqueues 8";
        bed.server.ip(&format!("link add card mtu 9001 {queues} type veth")).unwrap();
        let unmet = || {
            let demands = || Ok(demands_of(driver, Interfaces::read()?.require("card")?));
            let demands = bed.server.run(demands).unwrap().into_iter();
            demands.filter_map(|it| Some((it.check, it.fix?))).unzip()
        };
        let (checks, fixes): (Vec<_>, Vec<_>) = unmet();
        assert_eq!(checks, ["MTU", "channels"], "{driver}");
        fixes.iter().for_each(|fix| follow(&bed.server, fix));
        assert_eq!(unmet(), (vec![], vec![]), "{driver}");
    }
}
