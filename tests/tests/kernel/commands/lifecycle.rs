//! Starting, stopping, crashing and detaching.

use std::{fs, os::unix::fs::MetadataExt};

use nix::mount::{MntFlags, umount2};
use ratelimit_tests::{Counters, Daemon, Process, Signal, Testbed, eventually};
use socket2::{Domain, SockAddr, Socket, Type};

use super::{FLOODER, OTHER, assert_says, volleys};

const LIMIT: &str = "--rate 1/hour --burst 20";

/// The inodes of what is pinned in a folder; none if it does not exist.
pub fn pins(bed: &Testbed, folder: &str) -> Vec<u64> {
    let list = || {
        let entries = fs::read_dir(format!("/sys/fs/bpf/ratelimit/{folder}")).into_iter().flatten();
        entries.map(|entry| Ok(entry?.metadata()?.ino())).collect()
    };
    bed.server.run(list).unwrap()
}

#[test]
fn an_ordinary_stop_leaves_nothing_behind() {
    let bed = Testbed::new();
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut daemon = bed.start(LIMIT);
        assert_eq!(volleys(&bed, [FLOODER]), [20]);
        assert!(daemon.end(signal).success());
        assert_eq!((bed.program_id(), pins(&bed, "")), (None, vec![]));
        let status = bed.run("status");
        assert_eq!(status.code, 1);
        assert_says(&status.stdout, &["Nothing is enforced"]);
        bed.run("set --rate 5").assert_fails(1, &["no daemon", "ratelimit run"]);
    }
}

#[test]
fn the_filter_outlives_its_daemon_and_the_next_adopts_it_whole() {
    for signal in [Signal::SIGKILL, Signal::SIGUSR2] {
        let bed = Testbed::new();
        let mut daemon = bed.start(LIMIT);
        let link = pins(&bed, "default/links");
        assert_eq!(link.len(), 1);
        assert_eq!(bed.passes(&bed.udp(FLOODER), 15), 15);
        daemon.end(signal);
        assert_eq!(bed.passes(&bed.udp(FLOODER), 10), 5);
        let status = bed.run("status");
        assert_eq!(status.code, 1);
        assert_says(&status.stdout, &["still on eth0"]);

        let _successor = bed.start(LIMIT);
        assert_eq!(pins(&bed, "default/links"), link);
        assert_eq!(volleys(&bed, [FLOODER, OTHER]), [0, 20]);
        assert_eq!(bed.counters(), Counters { passed: 40, dropped: 5 + 32 + 12, would_drop: 0 });
        assert_eq!(bed.json("top")[0]["dropped"], 5 + 32);
    }
}

#[test]
fn a_successor_that_cannot_start_leaves_the_filter_as_it_is() {
    let bed = Testbed::new();
    bed.start(LIMIT).kill();
    let program = bed.program_id();
    for (arguments, code) in
        [("eth0 --rate 0", 2), ("eth9 --rate 1", 1), ("eth0 --config /none", 1)]
    {
        assert_eq!(bed.run(&format!("run {arguments}")).code, code, "{arguments}");
        assert_eq!(bed.program_id(), program);
    }
    assert_eq!(volleys(&bed, [FLOODER]), [20]);
}

#[test]
fn detach_works_without_a_daemon() {
    let bed = Testbed::new();
    bed.start(LIMIT).kill();
    assert_says(&bed.ok("detach"), &["eth0"]);
    assert_eq!((bed.program_id(), pins(&bed, "")), (None, vec![]));
    bed.ok("detach");
}

#[test]
fn detach_works_when_a_daemon_has_hung_for_so_long_that_its_queue_is_full() {
    let bed = Testbed::new();
    bed.server.write("/proc/sys/net/core/somaxconn", "4").unwrap();
    let mut daemon = bed.start(LIMIT);
    daemon.signal(Signal::SIGSTOP);
    let state = format!("/proc/{}/status", daemon.0.id());
    eventually("the daemon to hang", || fs::read_to_string(&state).unwrap().contains("(stopped)"));
    let give_up = || {
        let client = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        Ok(client.connect(&SockAddr::unix("/run/ratelimit/default.sock")?))
    };
    eventually("a full queue", || bed.server.run(give_up).unwrap().is_err());

    let mut detach = Process::spawn(bed.limiter().command("detach")).unwrap();
    assert!(detach.wait().unwrap().success());
    assert_eq!(bed.program_id(), None);
}

#[test]
fn a_daemon_stays_detached_until_reload() {
    let bed = Testbed::new();
    let _daemon = bed.start(LIMIT);
    bed.ok("detach eth0");
    assert_says(&bed.ok("set --burst 3"), &["nothing is dropped", "no interface"]);
    bed.server.ip("link set eth0 mtu 1400").unwrap();
    assert_eq!((bed.run("status").code, bed.program_id()), (1, None));
    bed.ok("reload");
    bed.ok("status");
    assert_eq!(volleys(&bed, [FLOODER]), [3]);
}

#[test]
fn auto_mode_says_which_mode_it_got_and_why() {
    let bed = Testbed::new();
    let daemon = Daemon(bed.limiter().start("eth0 lo --rate 1").unwrap());
    let status = bed.json("status");
    let modes = [0, 1].map(|at| &status["interfaces"][at]["mode"]);
    assert_eq!(modes, ["native", "generic"]);
    assert_says(&bed.ok("status"), &["native mode", "generic mode, because"]);
    drop(daemon);
    bed.ok("detach");
    bed.run("run lo --rate 1 --mode native").assert_fails(1, &["native", "--mode auto"]);
}

#[test]
fn status_says_so_when_no_limit_is_set() {
    let bed = Testbed::new();
    let _daemon = bed.start("");
    assert_says(&bed.ok("status"), &["Nothing is enforced"]);
    bed.ok("set --rate 1");
    assert_says(&bed.ok("status"), &["Enforcing on eth0"]);
}

#[test]
fn a_missing_bpf_file_system_is_mounted() {
    let bed = Testbed::new();
    bed.server.run(|| Ok(umount2("/sys/fs/bpf", MntFlags::MNT_DETACH)?)).unwrap();
    bed.start(LIMIT).kill();
    assert_eq!(volleys(&bed, [FLOODER]), [20]);
}

#[test]
fn more_interfaces_than_the_soft_limit_of_open_files_has_room_for() {
    let bed = Testbed::new();
    let _second = bed.add_wire(1);
    let mut shell = bed.server.command("sh");
    shell.args(["-c", r#"ulimit -Sn 64; exec "$0" run eth0 eth1 lo --rate 1"#]);
    shell.arg(bed.limiter().command("").get_program());
    let _daemon = bed.start_command(shell);
    assert_says(&bed.ok("status"), &["Enforcing on eth0, eth1, lo."]);
}

#[test]
fn instances_keep_apart() {
    let bed = Testbed::new();
    let _first = bed.start(LIMIT);
    let mut second = Daemon(bed.limiter().start("lo --rate 1 --instance second").unwrap());
    bed.ok(&format!("deny {FLOODER} --instance second"));
    second.stop();
    assert_eq!(volleys(&bed, [FLOODER]), [20]);
}
