//! List files in a running daemon.

use std::fs;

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
        bed.run("reload").assert_fails(1, &[cause]);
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
