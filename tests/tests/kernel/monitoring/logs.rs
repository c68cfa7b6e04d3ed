//! The daemon's log.

use std::{io, os::unix::fs::MetadataExt, process::Stdio};

use ratelimit_tests::{Daemon, Flood, Sources, Testbed, eventually};
use serde_json::Value;

const BANNING: &str = "[default]\nrate = '2/hour'\nban = { after = 3, within = '1h', for = '1h' }";

/// Each of `count` sources sends ten packets, of which exactly two must pass.
fn get_banned(bed: &Testbed, count: u32) {
    let sources = Sources::Random { seed: 0, times: 10 };
    let flood = Flood::of(u64::from(count) * 10).sources(sources);
    assert_eq!(bed.flood(&bed.udp("203.0.113.7"), flood).1.packets, u64::from(count) * 2);
}

#[test]
fn tells_each_change_of_state_once_also_in_json() {
    for flags in ["", "--json"] {
        let bed = Testbed::new();
        bed.write_config(BANNING);
        let mut daemon = bed.start(flags);
        bed.passes(&bed.udp("203.0.113.7"), 500);
        let mut deny =
            bed.limiter().command("deny 198.51.100.0/24").stdout(Stdio::null()).spawn().unwrap();
        assert!(deny.wait().unwrap().success());
        bed.ok("reload");
        let news = [
            "attached to eth0",
            "203.0.113.7 is over its limit in rule default",
            "203.0.113.7 is banned by rule default",
            "deny 198.51.100.0/24",
            "reloaded",
        ];
        news.iter().for_each(|text| daemon.wait_for_log(text));
        daemon.stop();

        let log = daemon.log();
        for text in news.into_iter().chain(["detached from eth0"]) {
            assert_eq!(log.matches(text).count(), 1, "{text}");
        }
        let change = log.lines().find(|line| line.contains("deny 198")).unwrap();
        assert!(change.contains(&format!("uid 0, pid {}", deny.id())), "{change}");
        for line in log.lines().filter(|_| flags == "--json") {
            let entry: Value = serde_json::from_str(line).unwrap();
            assert!(["timestamp", "level", "message"].iter().all(|key| entry[key].is_string()));
        }
    }
}

#[test]
fn a_storm_is_summed_up_and_no_line_goes_uncounted() {
    const SOURCES: u32 = 1000;
    let bed = Testbed::new();
    let daemon = bed.start_with_config(BANNING);
    get_banned(&bed, SOURCES);
    let written = |daemon: &Daemon| {
        let log = daemon.log();
        log.matches("is over its limit").count() + log.matches("is banned").count()
    };
    let left_out = |daemon: &Daemon| -> usize {
        let count = |line: &str| {
            line.split_once(" lines were left out")?.0.rsplit(' ').next()?.parse().ok()
        };
        daemon.log().lines().filter_map(|line| -> Option<usize> { count(line) }).sum()
    };
    let all = 2 * SOURCES as usize;
    eventually("every line to be accounted for", || written(&daemon) + left_out(&daemon) >= all);
    assert_eq!(written(&daemon) + left_out(&daemon), all);
    assert!(written(&daemon) < all / 2);
}

#[test]
fn a_log_that_nobody_reads_changes_no_verdict() {
    let bed = Testbed::new();
    bed.write_config(BANNING);
    let (_unread, mut full) = io::pipe().unwrap();
    let room = nix::fcntl::fcntl(&full, nix::fcntl::FcntlArg::F_GETPIPE_SZ).unwrap();
    io::Write::write_all(&mut full, &vec![b'\n'; room as usize]).unwrap();
    let mut daemon = bed.limiter().command("run eth0").stderr(full).spawn().unwrap();
    eventually("the daemon", || bed.run("status").code == 0);
    get_banned(&bed, 200);
    bed.ok("deny 203.0.113.7");
    assert_eq!(bed.passes(&bed.udp("203.0.113.7"), 1), 0);
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
}

#[test]
fn journald_gets_priorities_and_no_time() {
    let (bed, file) = (Testbed::new(), tempfile::NamedTempFile::new().unwrap());
    let stream = file.as_file().metadata().unwrap();
    let mut run = bed.limiter().command("run eth0");
    run.env("JOURNAL_STREAM", format!("{}:{}", stream.dev(), stream.ino()));
    let mut daemon = run.stderr(file.reopen().unwrap()).spawn().unwrap();
    let log = || std::fs::read_to_string(&file).unwrap();
    eventually("the warning", || log().contains("\n<4>no limit is set"));
    assert!(log().lines().any(|line| line.starts_with("<6>attached to eth0")), "{}", log());
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
}
