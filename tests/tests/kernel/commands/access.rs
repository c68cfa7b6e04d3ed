//! `allow` and `deny`.

use std::time::{Duration, Instant};

use ratelimit_tests::{Testbed, eventually};

use super::{FLOODER, OTHER, VOLLEY, assert_says, volleys};

#[test]
fn allow_wins_at_once_over_a_limit_and_any_deny() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 3/hour");
    for (source, network, neighbour) in [
        (FLOODER, "203.0.113.0/24", "203.0.113.8"),
        ("2001:db8::7", "2001:db8::/48", "2001:db8::8"),
    ] {
        bed.ok(&format!("deny {network} {source}"));
        assert_eq!(volleys(&bed, [source, neighbour]), [0, 0]);
        bed.ok(&format!("allow {source} --tag friend"));
        assert_eq!(volleys(&bed, [neighbour, source, neighbour]), [0, VOLLEY, 0]);
        bed.ok(&format!("unset {source} --tag friend"));
        assert_eq!(volleys(&bed, [source]), [0]);
    }
    assert_says(&bed.ok(&format!("explain {FLOODER}")), &["203.0.113.0/24", "command line"]);
    assert_eq!(bed.json("stats")["reasons"]["denied"]["packets"], 10 * VOLLEY);
    bed.ok("unset --all");
    assert_eq!(volleys(&bed, [FLOODER, "2001:db8::8"]), [3, 3]);
}

#[test]
fn a_timed_deny_ends_without_the_daemon_and_leaves_the_lasting_one() {
    let bed = Testbed::new();
    let mut daemon = bed.start("");
    bed.ok(&format!("deny {OTHER}"));
    let start = Instant::now();
    bed.ok(&format!("deny {FLOODER} {OTHER} --for 2s --tag short"));
    daemon.kill();
    eventually("the deny to end", || volleys(&bed, [FLOODER]) != [0]);
    assert!(start.elapsed() >= Duration::from_secs(2));
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [VOLLEY, 0]);
}
