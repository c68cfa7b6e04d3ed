//! What each algorithm is chosen for, with the verdict cache in front of it.

use ratelimit_dataplane::kernel::{Outcome, Reason};

use super::rig::{MILLISECOND, Rig, SECOND, udp};

const SOURCE: &str = "203.0.113.7";
const OVER_BANDWIDTH: Outcome = Outcome::Dropped(Reason::Bandwidth);

fn limit(rate: &str, algorithm: &str) -> String {
    format!("[default]\nrate = '{rate}'\nalgorithm = '{algorithm}'\n")
}

/// The most that lie in any interval of this length, both ends included.
fn most_within(times: &[u64], length: u64) -> usize {
    let from = |(index, start)| times.partition_point(|&at| at <= start + length) - index;
    times.iter().copied().enumerate().map(from).max().unwrap()
}

#[test]
fn idling_never_earns_more_than_the_burst() {
    let mut rig = Rig::new("[default]\nrate = '1/min'\nburst = 20");
    for minutes in [0, 20, 21, 60 * 24, 60 * 24 * 365] {
        rig.now += minutes * 60 * SECOND;
        assert_eq!(rig.passes(&udp(SOURCE), 32), 20, "after {minutes} minutes");
    }
    rig.now += 3 * 60 * SECOND - MILLISECOND;
    assert_eq!(rig.passes(&udp(SOURCE), 32), 2);
}

#[test]
fn steady_overload_delivers_the_burst_and_the_rate() {
    let mut rig = Rig::new("");
    for (rate, burst) in
        [(1, 5), (7, 2), (100, 100), (3000, 2), (10_000, 100), (100_000, 2), (100_000, 1000)]
    {
        rig.reload(&format!("[default]\nrate = {rate}\nburst = {burst}"));
        let (sent, gap) = (12_000, SECOND / rate * 10 / 37);
        let delivered = rig.stream(&udp(SOURCE), sent, gap).len() as u64;
        let earned = burst + (sent - 1) * gap * rate / SECOND;
        // What a source earns in its last tick may still be waiting for it.
        let waiting = if burst * SECOND / rate >= 8 * MILLISECOND { rate / 1000 + 1 } else { 0 };
        assert!(
            (earned - waiting..=earned).contains(&delivered),
            "{rate}/s, burst {burst}: {delivered} of {earned}"
        );
    }
}

#[test]
fn a_source_within_its_limit_loses_nothing() {
    let mut rig = Rig::new("");
    for (rate, burst) in [(1, 1), (1000, 3), (100_000, 1), (100_000, 4), (10_000_000, 2)] {
        rig.reload(&format!("[default]\nrate = {rate}\nburst = {burst}"));
        // Having been over the limit once must not count against it.
        assert_eq!(rig.passes(&udp(SOURCE), burst + 5), burst);
        for _ in 0..300 {
            rig.now += burst * SECOND / rate;
            assert_eq!(rig.passes(&udp(SOURCE), burst), burst, "{rate}/s, burst {burst}");
        }
        rig.now += SECOND / rate;
        assert_eq!(rig.stream(&udp(SOURCE), 1000, SECOND / rate).len(), 1000, "{rate}/s");
    }
}

#[test]
fn a_leaky_bucket_flows_evenly_and_saves_nothing() {
    let mut rig = Rig::new(&limit("60/min", "leaky-bucket"));
    let mut delivered = rig.stream(&udp(SOURCE), 3000, 10 * MILLISECOND);
    rig.now += 3600 * SECOND;
    delivered.extend(rig.stream(&udp(SOURCE), 3000, 10 * MILLISECOND));
    assert_eq!(delivered.len(), 60);
    assert_eq!(most_within(&delivered, 10 * SECOND), 11);
    assert_eq!(most_within(&delivered, SECOND - 1), 1);

    rig.reload(&(limit("60/min", "leaky-bucket") + "burst = 2"));
    for jittered in [400, 1600, 100, 1900, 1000] {
        assert_eq!(rig.passes(&udp(SOURCE), 1), 1);
        rig.now += jittered * MILLISECOND;
    }
}

#[test]
fn a_burst_around_a_boundary_passes_twice_in_a_fixed_window_only() {
    let mut rig = Rig::new("");
    for (algorithm, after_boundary) in [("fixed-window", 100), ("sliding-window", 1)] {
        rig.reload(&limit("100/10s", algorithm));
        // The window starts with the source's first packet, not on a round time.
        rig.now += 3456 * MILLISECOND;
        assert_eq!(rig.passes(&udp(SOURCE), 1), 1);
        rig.now += 9990 * MILLISECOND;
        assert_eq!(rig.passes(&udp(SOURCE), 150), 99, "{algorithm}");
        rig.now += 1020 * MILLISECOND;
        assert_eq!(rig.passes(&udp(SOURCE), 150), after_boundary, "{algorithm}");
    }
}

#[test]
fn no_interval_of_a_sliding_window_holds_more_than_its_count() {
    let mut rig = Rig::new(&limit("25/s", "sliding-window"));
    let (mut random, mut delivered) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..500 {
        delivered.extend(rig.stream(&udp(SOURCE), random.u64(1..30), random.u64(..MILLISECOND)));
        rig.now += random.u64(..400 * MILLISECOND);
    }
    assert_eq!(most_within(&delivered, SECOND), 25);
}

#[test]
fn a_packet_takes_all_of_its_bytes_or_none() {
    let mut rig = Rig::new("");
    for (algorithm, burst) in
        [("token-bucket", "bandwidth_burst = 2500"), ("fixed-window", ""), ("sliding-window", "")]
    {
        rig.reload(&format!(
            "[default]\nbandwidth = '2500B/s'\nalgorithm = '{algorithm}'\n{burst}"
        ));
        let sized = |size| udp(SOURCE).size(size);
        assert_eq!(rig.passes(&sized(1000), 5), 2, "{algorithm}");
        assert_eq!(rig.outcome(&sized(501)), OVER_BANDWIDTH, "{algorithm}");
        // Neither the refusals nor their cached verdict keep a smaller packet out.
        assert_eq!(rig.passes(&sized(100), 8), 5, "{algorithm}");
    }
}

#[test]
fn the_largest_packet_passes_the_lowest_bandwidth() {
    let mut rig = Rig::new("");
    for algorithm in ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window"] {
        rig.reload(&format!("[default]\nbandwidth = '8bit'\nalgorithm = '{algorithm}'"));
        assert_eq!(rig.passes(&udp(SOURCE).size(65_535), 3), 1, "{algorithm}");
        assert_eq!(rig.passes(&udp("2001:db8::7").size(65_575), 3), 1, "{algorithm}");
    }
}

#[test]
fn a_bandwidth_keeps_the_fraction_of_a_nanosecond_that_a_byte_costs() {
    let mut rig = Rig::new("[default]\nbandwidth = '3gbit'\nbandwidth_burst = 3000");
    let delivered = rig.stream(&udp(SOURCE).size(1500), 10_001, 1000).len();
    assert_eq!(delivered, (3000 + 375 * 10_000) / 1500);
}

#[test]
fn what_one_half_of_a_limit_drops_costs_the_other_nothing() {
    let mut rig = Rig::new("");
    for algorithm in ["token-bucket", "fixed-window", "sliding-window"] {
        let burst = if algorithm == "token-bucket" { "bandwidth_burst = 1000" } else { "" };
        rig.reload(&format!("{}bandwidth = '1000B/s'\n{burst}", limit("5/s", algorithm)));
        assert_eq!(rig.passes(&udp(SOURCE).size(600), 10), 1, "{algorithm}");
        assert_eq!(rig.outcome(&udp(SOURCE).size(600)), OVER_BANDWIDTH);
        assert_eq!(rig.passes(&udp(SOURCE).size(50), 10), 4, "{algorithm}");
        assert_eq!(rig.outcome(&udp(SOURCE).size(50)), Outcome::Dropped(Reason::Rate));
    }
}
