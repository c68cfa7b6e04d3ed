//! `run`, `set` and `unset`, and the reports on what they dropped.

use std::time::{Duration, Instant};

use ratelimit_tests::{Counters, Testbed, eventually};
use serde_json::json;

use super::{FLOODER, OTHER, VOLLEY, assert_says, attached, runs, volleys};

#[test]
fn of_32_packets_against_a_burst_of_20_the_reports_show_12_dropped() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 1/hour --burst 20");
    assert_eq!(bed.passes(&bed.udp(FLOODER).size(100), 32), 20);
    assert_eq!(bed.passes(&bed.udp("2001:db8::7").size(100), 21), 20);
    assert_eq!(bed.counters(), Counters { passed: 40, dropped: 13, would_drop: 0 });
    let stats = bed.json("stats");
    assert_eq!(stats["dropped"]["bytes"], 1300);
    assert_eq!(stats["reasons"]["rate"]["packets"], 13);

    let top = bed.json("top");
    let row = |at: usize| json!(["source", "rule", "dropped", "passed"].map(|key| &top[at][key]));
    assert_eq!(row(0), json!([FLOODER, "default", 12, 20]));
    assert_eq!(row(1), json!(["2001:db8::/64", "default", 1, 20]));
    let table = bed.ok("top");
    let first: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(first[..4], [FLOODER, "default", "12", "20"]);
    assert_says(&bed.ok(&format!("explain {FLOODER}")), &["default", "1/hour", "12"]);
}

#[test]
fn a_new_limit_applies_to_the_next_packet_and_refills_nobody_else() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 1/hour --burst 5");
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [5, 5]);
    for (change, passed) in [
        ("set 203.0.113.7 --burst 9", 9),
        ("set 203.0.113.7 --burst 2", 2),
        ("set 203.0.113.7 --burst 2", 0),
        ("set 203.0.113.0/24 --burst 7", 0),
        ("unset 203.0.113.7", 7),
        ("set 203.0.113.0/24 --rate 1M/s --burst 1k", VOLLEY),
        ("unset 203.0.113.0/24", 5),
    ] {
        bed.ok(change);
        assert_eq!(volleys(&bed, [FLOODER, OTHER]), [passed, 0], "after `{change}`");
    }
}

#[test]
fn set_changes_only_what_it_is_given_and_unset_takes_it_back() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 3/hour");
    bed.ok("set 198.51.100.7 --rate 4/hour");
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [3, 4]);
    assert_says(&bed.ok("set --rate 6/hour"), &["default", "3/hour", "6/hour"]);
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [6, 0]);
    for (change, passed) in
        [("set --capacity 8", 8), ("set --rate 7/hour", 8), ("unset --rule default", 3)]
    {
        bed.ok(change);
        assert_eq!(volleys(&bed, [FLOODER, OTHER]), [passed, 0], "after `{change}`");
    }
    bed.run("unset 192.0.2.1").assert_fails(1, &["192.0.2.1"]);
}

#[test]
fn an_ipv6_address_with_its_own_limit_has_its_own_bucket() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 3/hour");
    assert_eq!(volleys(&bed, ["2001:db8::1", "2001:db8::2"]), [3, 0]);
    bed.ok("set 2001:db8::2 --rate 3/hour");
    assert_eq!(volleys(&bed, ["2001:db8::1", "2001:db8::2", "2001:db8::3"]), [0, 3, 0]);
}

#[test]
fn set_reaches_one_rule_or_all_and_a_total() {
    let bed = Testbed::new();
    let config =
        "[default]\nrate = '2/hour'\n[[rule]]\nname = 'dns'\nports = [53]\nrate = '3/hour'";
    let _daemon = bed.start_with_config(config);
    let both = |source| [53, 9].map(|port| bed.passes(&bed.udp(source).ports(1, port), VOLLEY));
    bed.ok("set --rule dns --rate 4/hour");
    assert_eq!(both(FLOODER), [4, 2]);
    bed.ok("set 203.0.113.7 --rule dns --rate 5/hour");
    assert_eq!(both(FLOODER), [5, 0]);
    bed.ok("set 198.51.100.7 --rate 6/hour --algorithm sliding-window");
    assert_eq!(both(OTHER), [6, 6]);
    bed.ok("set --total 3/hour");
    assert_eq!([both("192.0.2.1"), both("192.0.2.2")], [[4, 2], [4, 1]]);
    bed.run("set --rule dsn --rate 1").assert_fails(2, &["dsn", "dns"]);
}

#[test]
fn a_timed_limit_ends_without_the_daemon() {
    let bed = Testbed::new();
    let mut daemon = bed.start("--rate 1M/s");
    let start = Instant::now();
    bed.ok("set --rate 1/hour --for 3s");
    daemon.kill();
    let passed = volleys(&bed, [FLOODER]);
    assert!(passed == [1] || start.elapsed() >= Duration::from_secs(3), "{passed:?}");
    eventually("the limit to end", || volleys(&bed, [FLOODER]) == [VOLLEY]);
    assert!(start.elapsed() >= Duration::from_secs(3));
}

#[test]
fn a_dry_run_drops_nothing_and_counts_what_it_would() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 1/hour --burst 20 --dry-run");
    assert_says(&bed.ok(&format!("deny {OTHER}")), &["nothing is dropped", "dry run"]);
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [32, 32]);
    assert_eq!(bed.counters(), Counters { passed: 20, dropped: 0, would_drop: 12 + 32 });
    assert_says(&bed.ok("status"), &["Nothing is enforced", "dry run"]);
}

/// On the real clocks. A test run is over when it returns, so no queue can bunch the packets.
#[test]
fn a_source_within_its_limit_loses_nothing_whatever_the_burst() {
    let bed = Testbed::new();
    let _daemon = bed.start("");
    let (program, frame) = (attached(&bed), bed.udp(FLOODER).frame().unwrap());
    for (rate, burst, at_once) in
        [(100_000, 1, 1), (100_000, 4, 4), (5000, 3, 3), (10_000, 9000, 2)]
    {
        bed.ok(&format!("set --rate {rate} --burst {burst}"));
        for _ in 0..1500 {
            assert_eq!(runs(&program, &frame, at_once), at_once, "{rate}/s");
            let earned = Instant::now() + Duration::from_secs(at_once) / rate;
            while Instant::now() < earned {}
        }
    }
    assert_eq!(bed.counters().dropped, 0);
}

#[test]
fn explain_names_the_override_that_the_filter_applies() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 3/hour");
    for (network, rate) in [("10.1.2.0/24", 5), ("10.1.0.0/16", 4), ("10.1.2.3", 6)] {
        bed.ok(&format!("set {network} --rate {rate}/hour"));
    }
    for (source, named, passes) in [
        ("10.1.2.3", Some("10.1.2.3"), 6),
        ("10.1.2.4", Some("10.1.2.0/24"), 5),
        ("64:ff9b::10.1.2.5", Some("10.1.2.0/24"), 5),
        ("10.1.3.1", Some("10.1.0.0/16"), 4),
        ("10.2.0.1", None, 3),
    ] {
        let rule = bed.json(&format!("explain {source}"))["rules"][0].take();
        assert_eq!(rule["override"]["source"].as_str(), named, "{source}");
        assert_eq!(rule["limits"]["source"]["rate"], format!("{passes}/hour"), "{source}");
        assert_eq!(volleys(&bed, [source]), [passes], "{source}");
    }
}

#[test]
fn status_says_when_the_table_is_full_of_offenders() {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config(
        "max_sources = 1024\nnew_sources = 'unlimited'\ndefault.rate = '1/hour'",
    );
    assert_eq!(bed.json("status")["warnings"], serde_json::json!([]));
    let template = bed.udp("100.64.0.0").frame().unwrap();
    let frames =
        (0..52_000u16).map(|host| [&template[..28], &host.to_be_bytes(), &template[30..]].concat());
    let verdicts = bed.verdicts(&Vec::from_iter(frames));
    assert_eq!(verdicts.iter().filter(|it| **it == ratelimit_tests::Verdict::Pass).count(), 51_200);
    assert!(bed.ok("status").contains("so rule default refuses new ones; raise max_sources"));
}
