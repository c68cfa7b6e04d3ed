//! Who shares a bucket, and which limit applies when.

use ratelimit_dataplane::kernel::{Outcome, Reason};
use ratelimit_policy::model::Access;

use super::rig::{MILLISECOND, OVER_RATE, Rig, SECOND, udp};

fn passes<const N: usize>(rig: &mut Rig, sources: [&str; N]) -> [u64; N] {
    sources.map(|source| rig.passes(&udp(source), 20))
}

#[test]
fn a_source_is_an_ipv4_address_an_ipv6_network_or_a_link_local_address() {
    let mut rig = Rig::new("[default]\nrate = '3/hour'");
    assert_eq!(passes(&mut rig, ["203.0.113.6", "203.0.113.7", "cb00:7107::"]), [3, 3, 3]);
    assert_eq!(passes(&mut rig, ["2001:db8::1", "2001:db8::8:1", "2001:db8:0:1::1"]), [3, 0, 3]);
    assert_eq!(passes(&mut rig, ["fe80::1", "fe80::2", "fe80::1"]), [3, 3, 0]);

    rig.reload("[default]\nrate = '3/hour'\nper = { ipv4 = 24, ipv6 = 128 }");
    assert_eq!(passes(&mut rig, ["203.0.113.6", "203.0.113.255", "203.0.114.0"]), [3, 0, 3]);
    assert_eq!(passes(&mut rig, ["2001:db8::1", "2001:db8::2"]), [3, 3]);
}

#[test]
fn the_longest_override_applies_to_each_source_apart() {
    let overrides =
        [("203.0.113.7", 9), ("203.0.0.0/16", 5), ("203.0.113.0/24", 7), ("2001:db8::7", 4)]
            .map(|(source, n)| format!("[[override]]\nsource = '{source}'\nrate = '{n}/hour'\n"));
    let mut rig = Rig::new(&format!("[default]\nrate = '2/hour'\n{}", overrides.concat()));
    let sources = ["203.0.113.7", "203.0.113.8", "203.0.113.9", "203.0.1.1", "203.1.0.0"];
    assert_eq!(passes(&mut rig, sources), [9, 7, 7, 5, 2]);
    assert_eq!(passes(&mut rig, ["2001:db8::6", "2001:db8::7", "2001:db8::8"]), [2, 4, 0]);
}

#[test]
fn what_a_source_drops_costs_its_network_nothing_and_the_other_way_round() {
    let mut rig = Rig::new("[default]\nrate = '4/hour'\nnetwork = { rate = '10/s' }");
    for sources in [
        ["203.0.113.1", "203.0.113.2", "203.0.113.3", "203.0.114.1"],
        ["2001:db8:1:1::", "2001:db8:1:2::", "2001:db8:1:ffff::", "2001:db8:2::"],
    ] {
        assert_eq!(passes(&mut rig, sources), [4, 4, 2, 4]);
        assert_eq!(rig.outcome(&udp(sources[2])), Outcome::Dropped(Reason::Network));
        rig.now += SECOND;
        assert_eq!(passes(&mut rig, sources), [0, 0, 2, 0]);
    }
}

#[test]
fn a_total_spans_families_and_refunds_the_source_and_its_network() {
    let limits = "rate = '4/hour'\nnetwork = { rate = '4/hour' }\ntotal = { rate = '10/s' }";
    let mut rig = Rig::new(&format!("[default]\n{limits}"));
    let sources = ["203.0.113.1", "2001:db8::1", "198.51.100.1", "192.0.2.1"];
    assert_eq!(passes(&mut rig, sources), [4, 4, 2, 0]);
    assert_eq!(rig.outcome(&udp(sources[3])), Outcome::Dropped(Reason::Total));
    rig.now += 2 * SECOND;
    assert_eq!(passes(&mut rig, sources), [0, 0, 2, 4]);
}

#[test]
fn many_sources_together_get_the_total_and_no_more() {
    let mut rig = Rig::new("[default]\ntotal = { rate = '1000/s', burst = 100 }");
    let packets: Vec<_> = (0..50).map(|host| udp(&format!("203.0.113.{host}"))).collect();
    let sent = packets.iter().cycle().take(20_000);
    let delivered: usize = sent.map(|packet| rig.stream(packet, 1, MILLISECOND / 5).len()).sum();
    assert!((4059..=4100).contains(&delivered), "{delivered}");
}

#[test]
fn timed_entries_end_in_the_kernel_to_the_nanosecond() {
    let mut rig = Rig::new("[default]\nrate = '1/hour'");
    for source in ["203.0.113.7", "2001:db8::7"] {
        let ends = [2500 * MILLISECOND + 1, 5 * SECOND + 2].map(|nanos| rig.now + nanos);
        rig.add_entry(Access::Allow, source, ends[0] - rig.now);
        rig.add_entry(Access::Deny, source, ends[1] - rig.now);
        let denied = Outcome::Dropped(Reason::Denied);
        for (at, outcome) in [
            (ends[0] - 1, Outcome::Passed),
            (ends[0], denied),
            (ends[1] - 300 * MILLISECOND, denied),
            (ends[1] - 1, denied),
            (ends[1], Outcome::Passed),
            (ends[1], OVER_RATE),
        ] {
            rig.now = at;
            assert_eq!(rig.outcome(&udp(source)), outcome, "{source} at {at}");
        }
    }
}

#[test]
fn a_timed_limit_gives_way_to_the_lasting_one() {
    let mut rig =
        Rig::new("[default]\nrate = '2/hour'\n[[override]]\nsource = '192.0.2.1'\nrate = '1/hour'");
    let (end, mut lasting) = (rig.after(500 * MILLISECOND), rig.policy.rules[0].limits);
    lasting.source.rate = "5/hour".parse().ok();
    rig.change(|policy| {
        policy.rules[0].timed = vec![(policy.rules[0].limits, end)];
        (policy.rules[0].limits, policy.overrides[0].until) = (lasting, end);
    });
    assert_eq!(passes(&mut rig, ["203.0.113.7", "192.0.2.1"]), [2, 1]);
    rig.now = end.0 - 1;
    assert_eq!(passes(&mut rig, ["203.0.113.7", "192.0.2.1"]), [0, 0]);
    rig.now = end.0;
    assert_eq!(passes(&mut rig, ["203.0.113.7", "192.0.2.1"]), [5, 5]);
}

#[test]
fn every_drop_is_in_its_sources_row() {
    let mut rig = Rig::new("[default]\nrate = '10/s'\n[deny]\nsources = ['192.0.2.0/24']");
    let mut expected = Vec::new();
    // More drops in one hold than a cache entry can count.
    for (source, sent, gap) in [
        ("192.0.2.9", 70_000, 0),
        ("198.51.100.1", 70_000, 0),
        ("203.0.113.7", 900, 7 * MILLISECOND),
    ] {
        let passed = rig.stream(&udp(source), sent, gap).len() as u64;
        expected.push((format!("{source}/32"), passed, sent - passed));
    }
    let rows = rig.sources();
    let mut rows: Vec<_> = rows.map(|it| (it.source.to_string(), it.passed, it.dropped)).collect();
    rows.sort();
    assert_eq!(rows, expected);
}

#[test]
fn cached_verdicts_end_on_time_when_the_ticks_wrap() {
    let mut rig = Rig::new("[default]\nrate = '10/s'\nburst = 1");
    let turn = MILLISECOND << 32;
    for (host, early) in [1, 50, 99, 100, 1500].into_iter().enumerate() {
        rig.now = rig.now.next_multiple_of(turn) - early * MILLISECOND;
        let packet = udp(&format!("203.0.113.{host}"));
        assert_eq!(rig.stream(&packet, 2000, MILLISECOND).len(), 20, "{early} ms");
    }
}

#[test]
fn overridden_sources_get_in_when_a_flood_has_spent_both_budgets() {
    let overrides = ["192.0.2.1", "198.19.0.0/16", "2001:db8:1::/48", "10.0.0.0/15"]
        .map(|source| format!("[[override]]\nsource = '{source}'\nrate = '9/hour'\n"));
    let policy = "new_sources = '20/30d'\ndefault.rate = '2/hour'";
    let mut rig = Rig::new(&format!("{policy}\n{}", overrides.concat()));
    let flood = |rig: &mut Rig, network: &str| {
        (0..100).filter(|host| rig.passes(&udp(&format!("{network}.{host}")), 2) > 0).count()
    };
    let mut admitted = flood(&mut rig, "203.0.113");
    for (source, first_try) in
        [("192.0.2.1", 1), ("198.19.7.7", 1), ("2001:db8:1:7::7", 1), ("10.0.7.7", 0)]
    {
        assert_eq!(rig.passes(&udp(source), 1), first_try, "{source}");
    }
    admitted += 2 + flood(&mut rig, "198.19.8");
    assert_eq!(admitted, 40, "a flood from within the network keeps to the bound");
}
