use std::net::{IpAddr, Ipv4Addr};

use ratelimit_testing::assert_refused;

use super::*;

fn source(source: &str, tag: Option<&str>) -> UnsetRequest {
    UnsetRequest::Sources { sources: vec![parsed(source)], tag: tag.map(parsed), rule: None }
}

#[test]
fn set_changes_only_what_it_is_given() {
    let mut limiter = Limiter::new();
    for (words, answer) in [
        ("rate=10", "each source in rule default: 100/s burst 200 -> 10/s burst 200"),
        ("burst=5", "10/s burst 200 -> 10/s burst 5"),
        ("algorithm=fixed-window", "10/s burst 5 -> 10/s, fixed-window"),
        ("algorithm=token-bucket", "10/s, fixed-window -> 10/s burst 5"),
        ("rule=dns rate=7 total=70", "-> 7/s burst 7, total 70/s burst 9"),
        ("source=192.0.2.0/24 rule=dns rate=1", "500/s burst 600 -> 1/s burst 600"),
        (
            "source=192.0.2.9 rate=3 for=1m",
            "192.0.2.9 in every rule for 1m:\n  dns: 1/s burst 600 -> 3/s burst 3\n  \
             default: 10/s burst 5 -> 3/s burst 3",
        ),
        ("source=198.51.100.1 rate=3", "still passes: allow 198.51.100.0/24 wins"),
    ] {
        let printed = limiter.set(words).unwrap();
        let lines = Vec::from_iter(printed.lines().filter(|line| !line.starts_with("over TCP")));
        assert!(lines.join("\n").ends_with(answer), "{printed}");
    }
}

#[test]
fn a_refused_set_changes_nothing() {
    let mut limiter = Limiter::new();
    limiter.set("source=::1 burst=1000000").unwrap();
    let before = limiter.local.clone();
    for (words, cause) in [
        ("", "nothing to set"),
        ("rule=dsn rate=1", "the rules are dns, ssh, default"),
        ("source=::1 rule=ssh rate=1", "its action is pass"),
        ("source=::1 total=1", "all sources"),
        ("algorithm=sliding-window burst=5", "has no burst"),
        ("rate=1/30d burst=1000", "30 years"),
        ("rule=dns rate=1/day", "the limit of ::1"),
    ] {
        assert_refused(limiter.set(words), &[cause]);
        assert_eq!(limiter.local, before);
    }
    limiter.config = config("");
    assert_refused(limiter.set("burst=5"), &["needs a rate"]);
    assert_refused(limiter.set("source=::2 burst=5"), &["needs a rate"]);
}

#[test]
fn a_timed_set_ends_in_the_lasting_one() {
    let mut limiter = Limiter::new();
    limiter.set("rate=10").unwrap();
    limiter.set("rate=1 for=1m").unwrap();
    limiter.set("burst=3").unwrap();
    let rule = limiter.policy().rules.pop().unwrap();
    let (timed, end) = rule.timed[0];
    assert_eq!([timed, rule.limits].map(|l| l.to_string()), ["1/s burst 3", "10/s burst 3"]);
    assert_eq!((end, limiter.listing().rules[2].ends_in), (Moment(1060 * SECOND), Some(60)));
    limiter.wait(60);
    assert_eq!(limiter.default_limit(), "10/s burst 3");

    limiter.set("rate=1 for=1m").unwrap();
    assert!(limiter.set("burst=9 for=2m").unwrap().contains("temporary rate 1/s now ends"));
    limiter.set("rate=20").unwrap();
    assert_eq!(limiter.default_limit(), "20/s burst 9");
}

#[test]
fn tags_are_independent() {
    let mut limiter = Limiter::new();
    assert_eq!(limiter.deny("::1", Some("a"), Some("1m")), "deny ::1 (tag a) for 1m");
    for tag in [Some("b"), Some("b"), Some("c"), None] {
        limiter.deny("::1", tag, None);
    }
    assert_eq!(limiter.policy().entries.len(), 4);
    limiter.wait(60);
    assert_eq!(
        limiter.unset(source("::1", Some("b"))).unwrap(),
        "removed deny ::1 (tag b)\nstill in force: deny ::1\nstill in force: deny ::1 (tag c)"
    );
    limiter.set("source=::1 rate=1").unwrap();
    assert_eq!(limiter.unset(source("::1", None)).unwrap().matches("removed").count(), 3);
    assert_eq!(limiter.local, Changes::default());
}

#[test]
fn unset_says_what_it_cannot_take_back() {
    let mut limiter = Limiter::new();
    limiter.deny("203.0.113.0/24", None, None);
    for (request, answer) in [
        (source("::1", Some("a")), "nothing was set for ::1 with tag a"),
        (source("203.0.113.1", None), "still in force: deny 203.0.113.0/24"),
        (source("198.51.100.0/24", None), "allow 198.51.100.0/24 in the configuration"),
        (source("192.0.2.0/24", None), "override for 192.0.2.0/24 in the configuration"),
        (UnsetRequest::Rule(parsed("dns")), "nothing was set for rule dns"),
        (UnsetRequest::All, "removed deny 203.0.113.0/24"),
        (UnsetRequest::All, "nothing was set"),
    ] {
        let printed = limiter.unset(request).unwrap();
        assert!(printed.contains(answer), "{printed}");
    }
    assert_refused(limiter.unset(UnsetRequest::Rule(parsed("dsn"))), &["no rule"]);
}

#[test]
fn the_number_of_entries_is_bounded() {
    let mut limiter = Limiter::new();
    let sources = (0..MAX_ENTRIES as u32).map(|i| IpAddr::from(Ipv4Addr::from(i)).into()).collect();
    let duration = Some(parsed("1s"));
    let request = AccessRequest { access: Access::Deny, sources, tag: None, duration };
    limiter.local.add(&request, &limiter.config, limiter.now).unwrap();
    assert_refused(limiter.set("rate=1"), &["100000", "list file"]);
    let mut one = AccessRequest { sources: vec![parsed("0.0.0.1")], ..request };
    limiter.local.add(&one, &limiter.config, limiter.now).unwrap();
    one.tag = Some(parsed("another"));
    assert_refused(limiter.local.add(&one, &limiter.config, limiter.now), &["100000"]);
    limiter.wait(1);
    limiter.set("rate=1").unwrap();
}
