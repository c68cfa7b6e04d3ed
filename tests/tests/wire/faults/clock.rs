//! A jump of the wall clock, which libfaketime shows to the daemon alone.

use std::time::SystemTime;

use ratelimit_tests::{Daemon, Signal, Testbed, eventually};
use serde_json::Value;

use super::siege::{POLICY, Siege, served};

const OFFSET_FILE: &str = "/run/clock-offset";
const YEAR: i64 = 365 * 24 * 3600;

fn start(bed: &Testbed) -> Daemon {
    let mut command = bed.limiter().command("run eth0");
    command.envs([
        ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"),
        ("FAKETIME_TIMESTAMP_FILE", OFFSET_FILE),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ]);
    bed.start_command(command)
}

/// The daemon reads the file at any moment, and must not find it empty.
fn jump_to(bed: &Testbed, offset: i64) {
    let next = format!("{OFFSET_FILE}.next");
    bed.server.write(&next, format!("{offset:+}")).unwrap();
    bed.server.run(|| Ok(std::fs::rename(&next, OFFSET_FILE)?)).unwrap();
}

/// How far the daemon's wall clock was ahead when it last stored a change.
fn stored_offset(bed: &Testbed) -> i64 {
    let stored = bed.server.read("/var/lib/ratelimit/default/changes.json").unwrap();
    let saved = serde_json::from_str::<Value>(&stored).unwrap()["saved"]["unix_ns"].as_i64();
    saved.unwrap() / 1_000_000_000 - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

#[test]
fn timed_entries_bans_and_buckets_keep_their_time() {
    let bed = Testbed::new();
    bed.write_config(POLICY);
    jump_to(&bed, 0);
    let mut daemon = start(&bed);
    bed.ok("deny 192.0.2.1 --for 1h");
    bed.ok("set 192.0.2.2 --rate 1/hour --for 1h");
    assert_eq!(served(&bed, "192.0.2.2", 2), 1);
    let unmoved = || {
        assert_eq!(served(&bed, "192.0.2.1", 1) + served(&bed, "192.0.2.2", 1), 0);
        let list = bed.json("list");
        let rows = ["entries", "overrides", "bans"].map(|it| list[it].as_array().unwrap().clone());
        let ends: Vec<_> = rows.concat().iter().filter_map(|it| it["ends_in"].as_u64()).collect();
        assert!(ends.len() == 4 && ends.iter().all(|it| (3300..=3600).contains(it)), "{ends:?}");
    };

    Siege::STRICT.during(&bed, || {
        for offset in [YEAR, -YEAR] {
            bed.ok("deny 192.0.2.3 --for 1s");
            jump_to(&bed, offset);
            bed.ok("reload");
            eventually("the short deny to end", || served(&bed, "192.0.2.3", 1) == 1);
            bed.ok(&format!("allow 192.0.2.4 --tag at{offset}"));
            assert!((stored_offset(&bed) - offset).abs() < 300, "the clock has not jumped");
            unmoved();

            // And again while no daemon runs.
            daemon.end(Signal::SIGUSR2);
            jump_to(&bed, 3 * offset);
            daemon = start(&bed);
            unmoved();
        }
    });
    daemon.stop();
}
