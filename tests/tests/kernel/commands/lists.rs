//! List files in a running daemon.

use std::fs;

use ratelimit_testing::geo_database;
use ratelimit_tests::Testbed;

use super::{FLOODER, OTHER, VOLLEY, assert_says, volleys};

const DENY: &str = "[deny]\nfiles = ['bad.txt']";

#[test]
fn files_are_enforced_and_reported_and_allow_wins() {
    let bed = Testbed::new();
    bed.write_file(
        "bad.txt",
        "\u{feff}# feed\r\n203.0.113.0/24 ; SBL1\r\n203.0.113.9\r\n2001:db8::/32\r\n",
    );
    bed.write_file("good.txt", "203.0.113.8\n2001:db8::8");
    let _daemon = bed.start_with_config(&format!("{DENY}\n[allow]\nfiles = ['good.txt']"));
    assert_eq!(volleys(&bed, [FLOODER, "203.0.113.8", "203.0.114.0"]), [0, VOLLEY, VOLLEY]);
    assert_eq!(volleys(&bed, ["2001:db8::7", "2001:db8::8", "2001:db9::"]), [0, VOLLEY, VOLLEY]);
    assert_says(&bed.ok("reload"), &["bad.txt: 3 entries; 256 IPv4 addresses and 1 IPv6 range"]);
    assert_says(&bed.ok(&format!("explain {FLOODER}")), &["bad.txt"]);
    bed.ok(&format!("allow {FLOODER}"));
    assert_eq!(volleys(&bed, [FLOODER, "203.0.113.9"]), [VOLLEY, 0]);
}

#[test]
fn a_failed_download_leaves_neither_a_reload_nor_the_next_start_unprotected() {
    let bed = Testbed::new();
    bed.write_file("bad.txt", FLOODER);
    let mut daemon = bed.start_with_config(DENY);
    for (download, cause) in [
        (Some("198.51.100.7\n203.0.113.256\n"), "bad.txt:2"),
        (Some("<!DOCTYPE html><title>503</title>"), "bad.txt:1"),
        (Some(""), "bad.txt"),
        (None, "bad.txt"),
    ] {
        match download {
            Some(text) => bed.write_file("bad.txt", text),
            None => bed.server.run(|| Ok(fs::remove_file("/etc/ratelimit/bad.txt")?)).unwrap(),
        }
        bed.run("reload").assert_fails(1, &["in force", "last good copy", cause]);
        assert_says(&bed.ok("status"), &["last good copy", cause]);
        assert_eq!(volleys(&bed, [FLOODER, OTHER]), [0, VOLLEY]);
        daemon.stop();
        daemon = bed.start("");
        assert_eq!(volleys(&bed, [FLOODER, OTHER]), [0, VOLLEY]);
        assert_says(&bed.ok("status"), &["last good copy", cause]);
    }
    bed.write_file("bad.txt", OTHER);
    bed.ok("reload");
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [VOLLEY, 0]);
    assert!(!bed.ok("status").contains("last good copy"));
}

#[test]
fn a_bad_file_without_a_good_copy_stops_the_start() {
    let bed = Testbed::new();
    bed.write_file("bad.txt", "203.0.113.7\n010.0.0.1");
    bed.write_config(DENY);
    bed.run("run eth0").assert_fails(1, &["bad.txt:2", "010.0.0.1"]);
    assert_eq!(bed.program_id(), None);
}

#[test]
fn a_deny_file_never_cuts_the_host_off() {
    let bed = Testbed::new();
    let own = "198.18.0.0/15\n198.18.0.254\n2001:2::/48\n0.0.0.0/8\n169.254.0.0/16\nfe80::/10";
    bed.write_file("bad.txt", format!("{own}\n{FLOODER}"));
    let _daemon = bed.start_with_config(DENY);
    let near = ["198.18.0.2", "198.18.0.254", "2001:2::2", "0.0.0.0", "169.254.0.7", "fe80::2"];
    assert_eq!(volleys(&bed, near), [VOLLEY; 6]);
    assert_eq!(volleys(&bed, [FLOODER]), [0]);
    assert_says(&bed.ok("reload"), &["6 left out", "address 198.18.0.1", "gateway 198.18.0.254"]);
}

#[test]
fn a_deny_file_spares_the_last_gateway_while_the_host_waits_for_its_lease() {
    let bed = Testbed::new();
    bed.write_file("bad.txt", format!("198.18.0.0/15\n{FLOODER}"));
    bed.start_with_config(DENY).stop();
    bed.server.ip("address flush dev eth0").unwrap();
    let _daemon = bed.start("");
    assert_eq!(volleys(&bed, ["198.18.0.254", "198.18.0.2", FLOODER]), [VOLLEY, VOLLEY, 0]);
}

#[test]
fn a_large_list_holds_exactly_its_addresses() {
    let bed = Testbed::new();
    let address = |n: u32| std::net::Ipv4Addr::from_bits((32 << 24) + n * 6).to_string();
    bed.write_file("bad.txt", (0..30_000).map(|n| address(n * 2) + "\n").collect::<String>());
    let _daemon = bed.start_with_config(DENY);
    let probes = (0..60_000).step_by(61);
    let frames: Vec<_> = probes.clone().map(|n| bed.udp(&address(n)).frame().unwrap()).collect();
    for (n, verdict) in probes.zip(bed.verdicts(&frames)) {
        assert_eq!(verdict == ratelimit_tests::Verdict::Drop, n % 2 == 0, "{}", address(n));
    }
}

fn warnings(bed: &Testbed) -> Vec<String> {
    serde_json::from_value(bed.json("status")["warnings"].clone()).unwrap()
}

#[test]
fn a_failed_download_does_not_hold_up_the_rest_of_a_reload() {
    let bed = Testbed::new();
    bed.write_file("bad.txt", FLOODER);
    let _daemon = bed.start_with_config(DENY);
    bed.write_file("bad.txt", "1.0.0.0,99.255.255.255,US\n100.0.0.0,223.255.255.255,SE");
    bed.write_config(&format!("{DENY}\n[[rule]]\nname = 'a'\nfrom = ['{OTHER}']\naction = 'drop'"));
    bed.run("reload").assert_fails(1, &["bad.txt", "most of the public internet"]);
    assert_eq!(volleys(&bed, [FLOODER, OTHER, "192.0.2.7"]), [0, 0, VOLLEY]);
    assert_eq!(warnings(&bed).len(), 1);

    // A file that never was good has no copy, so nothing changes.
    bed.write_config("deny.files = ['bad.txt', 'new.txt']");
    bed.run("reload").assert_fails(1, &["new.txt"]);
    assert_eq!(volleys(&bed, [OTHER]), [0]);
    assert_says(&warnings(&bed)[1], &["the last reload failed", "new.txt"]);

    ["bad.txt", "new.txt"].iter().for_each(|name| bed.write_file(name, FLOODER));
    bed.ok("reload");
    assert_eq!(warnings(&bed), [""; 0]);
}

#[test]
fn a_list_that_lost_nine_tenths_applies_with_a_warning_until_that_is_accepted() {
    let bed = Testbed::new();
    bed.write_file("bad.txt", (0..100).map(|n| format!("203.0.113.{n}\n")).collect::<String>());
    let mut daemon = bed.start_with_config(DENY);
    bed.write_file("bad.txt", OTHER);
    assert_says(&bed.ok("reload"), &["shrank from 100 entries to 1"]);
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [VOLLEY, 0]);
    daemon.stop();
    let _daemon = bed.start("");
    assert_says(&warnings(&bed)[0], &["bad.txt shrank", "--accept-shrunk"]);
    bed.ok("reload --accept-shrunk");
    bed.ok("reload");
    assert_eq!(warnings(&bed), [""; 0]);
}

#[test]
fn denying_most_of_the_internet_needs_force() {
    let bed = Testbed::new();
    let _daemon = bed.start("");
    for sources in ["0.0.0.0/0", "::/0", "0.0.0.0/2 64.0.0.0/2 128.0.0.0/2"] {
        bed.run(&format!("deny {sources}")).assert_fails(1, &["most of the public", "--force"]);
    }
    assert_eq!(volleys(&bed, [FLOODER]), [VOLLEY]);
    bed.ok("deny 0.0.0.0/0 --force --tag all");
    bed.ok("deny 2001:db8::7");
    assert_eq!(volleys(&bed, [FLOODER, "2001:db8::7"]), [0, 0]);
    bed.ok("unset --tag all");
    assert_eq!(volleys(&bed, [FLOODER, "2001:db8::7"]), [VOLLEY, 0]);
}

#[test]
fn countries_and_networks_are_enforced_and_shown() {
    let bed = Testbed::new();
    let countries = [("203.0.113.0/24", "SE"), ("2001:db8::/48", "SE"), ("198.51.100.0/24", "NO")];
    bed.write_file("country.mmdb", geo_database(&countries));
    let networks =
        [("203.0.113.128/25", "AS64500 Ours"), ("198.51.100.0/24", "AS64501 Example Net")];
    bed.write_file("asn.mmdb", geo_database(&networks));
    let _daemon = bed.start_with_config(
        "geo_files = ['country.mmdb', 'asn.mmdb']
         allow.asns = [64500]
         deny.countries = ['SE']
         rule = [{ name = 'north', countries = ['NO'], rate = '2/hour' }]",
    );
    let sources = [FLOODER, "2001:db8::7", "203.0.113.200", OTHER, "192.0.2.7"];
    assert_eq!(volleys(&bed, sources), [0, 0, VOLLEY, 2, VOLLEY]);
    assert_says(&bed.ok(&format!("explain {FLOODER}")), &["country SE", "in the deny list SE"]);
    assert_says(&bed.ok(&format!("explain {OTHER}")), &["network AS64501 Example Net", "from NO"]);
    assert_says(&bed.ok("top"), &["COUNTRY", "SE", "AS64501 Example Net"]);
    let top = bed.json("top");
    let row = top.as_array().unwrap().iter().find(|row| row["source"] == OTHER).unwrap();
    assert_eq!((row["country"].as_str(), row["asn"].as_u64()), (Some("NO"), Some(64501)));
}

#[test]
fn a_spool_of_ten_thousand_lines_is_one_change_and_a_bad_line_costs_only_itself() {
    let bed = Testbed::new();
    let mut daemon = bed.start("");
    let deny = |n: u32| format!("deny 32.0.{}.{} 0 -1 a\n", n >> 8, n & 255);
    let lines =
        (0..10_000).map(deny).collect::<String>() + "deny nobody 0 -1 a\nunset 32.0.0.1 a\n";
    daemon.stop();
    bed.server.write("/var/lib/ratelimit/default/spool/commands", lines + "flush a").unwrap();
    let mut daemon = bed.start("");
    assert_eq!(volleys(&bed, ["32.0.0.0", "32.0.0.1", "32.0.39.15"]), [0, VOLLEY, 0]);
    daemon.wait_for_log("applied 10001 lines");
    assert_says(&daemon.log(), &["skipped a line", "nobody"]);
}
