//! What the metrics say.

use std::collections::BTreeMap;

use ratelimit_tests::{Signal, Testbed};

use super::{METRICS, scrape};

const DNS: &str = "[[rule]]\nname = 'dns'\nprotocol = 'udp'\nports = [53]\nrate = '2/hour'\n";
const DEFAULT: &str = "[default]\nrate = '5/hour'\n";

fn config(rules: &str) -> String {
    format!("metrics = '{METRICS}'\n{rules}")
}

fn sum(series: &BTreeMap<String, u64>, name: &str, label: &str) -> u64 {
    let chosen = series.iter().filter(|(it, _)| it.starts_with(name) && it.contains(label));
    chosen.map(|(_, value)| value).sum()
}

#[track_caller]
fn assert_agrees_with_stats(bed: &Testbed) {
    let (series, stats) = (scrape(bed), bed.json("stats"));
    for unit in ["packets", "bytes"] {
        for verdict in ["passed", "dropped", "would_drop"] {
            let sum = sum(&series, &format!("ratelimit_{unit}_total"), &format!("\"{verdict}\""));
            assert_eq!(stats[verdict][unit], sum, "{verdict} {unit}");
        }
    }
}

#[test]
fn every_packet_is_in_one_series_and_no_address_in_any() {
    let bed = Testbed::new();
    let trial = "[[rule]]\nname = 'trial'\nprotocol = 'udp'\nports = [9]\nrate = '1/hour'\ndry_run = true\n";
    let _daemon = bed.start_with_config(&config(&[DNS, trial, DEFAULT].concat()));
    let dns = r#"_total{interface="eth0",rule="dns",verdict="dropped",reason="rate"}"#;
    assert_eq!(scrape(&bed)[&format!("ratelimit_packets{dns}")], 0);

    bed.ok("deny 203.0.113.9");
    bed.passes(&bed.udp("203.0.113.7").ports(4000, 53), 10);
    bed.passes(&bed.udp("203.0.113.8"), 12);
    bed.passes(&bed.udp("203.0.113.9"), 3);
    let series = scrape(&bed);
    assert_eq!(series[&format!("ratelimit_packets{dns}")], 8);
    assert_eq!(
        sum(&series, "ratelimit_packets", r#"rule="",verdict="dropped",reason="denied""#),
        3
    );
    assert_eq!(sum(&series, "ratelimit_packets", r#"rule="trial",verdict="would_drop""#), 4);
    assert_eq!(sum(&series, "ratelimit_overlapping_packets", r#"rule="trial""#), 7);
    assert_eq!(series["ratelimit_sources"], bed.json("status")["table"]["sources"]);
    assert_agrees_with_stats(&bed);
    assert!(series.keys().all(|it| !it.contains("203.0.113")));
}

#[test]
fn counters_stand_still_through_reloads_and_restarts() {
    let bed = Testbed::new();
    let mut daemon = bed.start_with_config(&config(&[DNS, DEFAULT].concat()));
    bed.passes(&bed.udp("203.0.113.7").ports(4000, 53), 10);
    bed.passes(&bed.udp("203.0.113.7"), 10);
    let counted = || {
        let mut series = scrape(&bed);
        series.retain(|name, value| name.contains("_total{") && *value > 0);
        series
    };
    let before = counted();
    assert_eq!(sum(&before, "ratelimit_packets", ""), 20);

    let other = &DNS.replace("'dns'", "'other'");
    for rules in [DEFAULT, other, &[other, DNS].concat().replacen("53", "54", 1), DEFAULT] {
        bed.write_config(&config(rules));
        bed.ok("reload");
        assert_eq!(counted(), before, "with {rules}");
        assert_agrees_with_stats(&bed);
    }
    daemon.end(Signal::SIGUSR2);
    let _successor = bed.start("");
    assert_eq!(counted(), before);
}

#[test]
fn gauges_and_health_follow_the_filter() {
    let bed = Testbed::new();
    let ban = "ban = { after = 3, within = '1h', for = '1h' }";
    let _daemon = bed.start_with_config(&config(&[DEFAULT, ban].concat()));
    let state = || {
        let attached = scrape(&bed)[r#"ratelimit_attached{interface="eth0"}"#];
        (attached, bed.server.get(METRICS, "/health").unwrap().code)
    };
    assert_eq!((state(), scrape(&bed)["ratelimit_bans"]), ((1, 200), 0));
    bed.passes(&bed.udp("203.0.113.7"), 20);
    assert_eq!(scrape(&bed)["ratelimit_bans"], 1);
    bed.ok("detach");
    assert_eq!(state(), (0, 503));
    bed.ok("reload");
    assert_eq!(state(), (1, 200));
}
