//! Where the metrics are served, and to whom.

use std::{
    io::{ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
};

use ratelimit_tests::Testbed;

use super::{METRICS, scrape};

fn occupy(bed: &Testbed, address: &str) -> TcpListener {
    bed.server.run(|| Ok(TcpListener::bind(address)?)).unwrap()
}

fn serves(bed: &Testbed, address: &str) -> bool {
    bed.server.get(address, "/metrics").is_ok_and(|page| page.code == 200)
}

/// Waits until the daemon hangs up, and returns what it said.
#[track_caller]
fn last_words(mut stream: TcpStream) -> String {
    let mut answer = String::new();
    if let Err(error) = stream.read_to_string(&mut answer) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    answer
}

#[test]
fn an_address_that_cannot_be_used_changes_nothing() {
    let bed = Testbed::new();
    let _other = occupy(&bed, METRICS);
    for (address, remedy) in [(METRICS, "another address"), ("198.18.7.1:9464", "of this host")] {
        bed.run(&format!("run eth0 --rate 5 --metrics {address}"))
            .assert_fails(1, &[address, remedy]);
        assert_eq!(bed.program_id(), None);
        let pinned = bed.server.run(|| Ok(std::fs::exists("/sys/fs/bpf/ratelimit/default")?));
        assert!(!pinned.unwrap());
    }
    bed.run("run eth0 --metrics 9464").assert_fails(2, &["--metrics", "127.0.0.1:9464"]);
}

#[test]
fn a_reload_moves_the_endpoint_or_changes_nothing() {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config("# Nothing.");
    let reload = |config: &str| {
        bed.write_config(config);
        bed.run("reload")
    };
    let [first, second, taken] = [METRICS, "127.0.0.1:9465", "127.0.0.1:9466"];
    let served = || [first, second].map(|address| serves(&bed, address));
    assert_eq!(served(), [false, false]);
    for (address, expected) in
        [(first, [true, false]), ("0.0.0.0:9464", [true, false]), (second, [false, true])]
    {
        assert_eq!(reload(&format!("metrics = '{address}'")).code, 0);
        assert_eq!(served(), expected, "{address}");
    }

    let _other = occupy(&bed, taken);
    reload(&format!("metrics = '{taken}'\n[default]\nrate = '1/hour'")).assert_fails(1, &[taken]);
    assert_eq!(served(), [false, true]);
    assert_eq!(bed.passes(&bed.udp("203.0.113.7"), 3), 3);

    bed.write_config(&format!("metrics = '{first}'\n[deny]\nsources = ['203.0.113.7']"));
    let mut over_ssh = bed.limiter().command("reload");
    over_ssh.env("SSH_CONNECTION", "203.0.113.7 50000 198.18.0.1 22");
    assert_eq!(over_ssh.output().unwrap().status.code(), Some(1));
    assert_eq!(served(), [false, true]);

    assert_eq!(reload("# No endpoint.").code, 0);
    assert_eq!(served(), [false, false]);
}

#[test]
fn the_filter_starts_before_the_host_has_the_configured_address() {
    let bed = Testbed::new();
    let mut daemon = bed.start_with_config("metrics = '198.18.7.1:9464'");
    daemon.wait_for_log("does not have 198.18.7.1");
    bed.server.ip("address add 198.18.7.1/32 dev lo").unwrap();
    assert!(serves(&bed, "198.18.7.1:9464"));
}

#[test]
fn stalled_scrapers_hold_up_nobody_and_are_dropped() {
    let bed = Testbed::new();
    let daemon = bed.start(&format!("--metrics {METRICS}"));
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", daemon.0.id())).unwrap().count();
    let before = descriptors();
    let stall = |start: &str| {
        let mut stream = bed.server.connect(METRICS).unwrap();
        stream.write_all(start.as_bytes()).unwrap();
        stream
    };
    let starts = ["", "GET /metrics HTTP/1.1\r\nHost:"];
    let stalled: Vec<_> = starts.into_iter().cycle().take(200).map(stall).collect();
    assert_eq!(scrape(&bed)["ratelimit_dry_run"], 0);
    bed.ok("set --rate 5");
    assert!(descriptors() <= before + 70);
    stalled.into_iter().for_each(|stream| assert_eq!(last_words(stream), ""));
}

#[test]
fn bad_requests_are_refused() {
    let bed = Testbed::new();
    let mut daemon = bed.start(&format!("--metrics {METRICS}"));
    bed.ok("allow 192.0.2.1");
    daemon.wait_for_log("allow 192.0.2.1");
    let log = daemon.log();
    let long = format!("GET /metrics HTTP/1.1\r\nX: {}", "x".repeat(16 << 10));
    for (request, code) in [
        ("GET /other HTTP/1.1\r\n\r\n", 404),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 999999999999\r\n\r\n", 405),
        ("\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (&long[..16 << 10], 431),
    ] {
        let mut stream = bed.server.connect(METRICS).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let answer = last_words(stream);
        assert!(answer.starts_with(&format!("HTTP/1.1 {code}")), "{code}: {answer}");
    }
    assert!(serves(&bed, METRICS));
    assert_eq!(daemon.log(), log);
}
