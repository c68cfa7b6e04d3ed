//! Bans as an operator meets them.

use std::time::{Duration, Instant};

use ratelimit_tests::{Family, Testbed, eventually};

use super::{FLOODER, OTHER, VOLLEY, assert_says, volleys};

fn config(length: &str) -> String {
    let ban = format!("ban = {{ after = 10, within = '1h', for = '{length}' }}");
    format!("[[rule]]\nname = 'sip'\nports = [5060]\nrate = '2/hour'\n{ban}")
}

fn offend(bed: &Testbed, source: &str) {
    bed.passes(&bed.udp(source).ports(1, 5060), 12);
}

#[test]
fn a_ban_starts_and_ends_without_the_daemon() {
    let bed = Testbed::new();
    bed.start_with_config(&config("3s")).kill();
    let start = Instant::now();
    offend(&bed, FLOODER);
    eventually("the ban to end", || volleys(&bed, [FLOODER]) != [0]);
    assert!(start.elapsed() >= Duration::from_secs(3));
}

#[test]
fn bans_are_listed_survive_a_crash_and_can_be_lifted() {
    let bed = Testbed::new();
    let mut daemon = bed.start_with_config(&config("1h"));
    offend(&bed, FLOODER);
    daemon.wait_for_log("203.0.113.7 is banned");
    daemon.kill();
    offend(&bed, "2001:db8::7");
    let _daemon = bed.start("");
    bed.ok("reload");
    assert_eq!(volleys(&bed, [FLOODER, "2001:db8::8", OTHER]), [0, 0, VOLLEY]);

    let list = bed.json("list");
    assert_eq!([0, 1].map(|at| &list["bans"][at]["source"]), [FLOODER, "2001:db8::/64"]);
    assert_eq!(list["bans"][0]["rule"], "sip");
    assert!((3000..=3600).contains(&list["bans"][0]["ends_in"].as_u64().unwrap()));
    assert_says(&bed.ok(&format!("explain {FLOODER}")), &["banned"]);

    bed.ok(&format!("unset {FLOODER}"));
    assert_eq!(volleys(&bed, [FLOODER, "2001:db8::8"]), [VOLLEY, 0]);
    bed.ok("unset 2001:db8::7");
    assert_eq!(volleys(&bed, ["2001:db8::8"]), [VOLLEY]);
    assert_eq!(bed.json("list")["bans"], serde_json::json!([]));
}

#[test]
fn the_hosts_gateways_are_never_banned() {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config(&config("1h"));
    for family in Family::BOTH {
        let ends = bed.wire.addresses(family);
        let [gateway, client] = [ends.gateway, ends.client].map(|it| it.to_string());
        offend(&bed, &gateway);
        offend(&bed, &client);
        assert_eq!(volleys(&bed, [&gateway, &client]), [VOLLEY, 0]);
    }
}

#[test]
fn one_unset_lifts_thousands_of_bans_and_no_others() {
    let bed = Testbed::new();
    let ban = "ban = { after = 1, within = '1h', for = '1h' }";
    let _daemon = bed.start_with_config(&format!("[default]\nrate = '1/hour'\n{ban}"));
    let sources: Vec<_> = (0..=16_000).map(|n| format!("10.0.{}.{}", n / 256, n % 256)).collect();
    let frames = sources.iter().flat_map(|source| vec![bed.udp(source).frame().unwrap(); 3]);
    bed.verdicts(&Vec::from_iter(frames));
    assert_eq!(bed.json("status")["table"]["bans"], sources.len());

    let outcome = bed.json(&format!("unset {}", sources[1..].join(" ")));
    assert_eq!(outcome["removed"].as_array().unwrap().len(), sources.len() - 1);
    assert_eq!(outcome["missing"], serde_json::json!([]));
    let bans = bed.json("list")["bans"].take();
    assert_eq!(
        Vec::from_iter(bans.as_array().unwrap().iter().map(|it| &it["source"])),
        [&sources[0]]
    );
}
