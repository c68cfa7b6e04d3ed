use super::*;
use crate::model::Origin;

#[test]
fn the_later_of_a_set_and_an_edit_wins() {
    let mut limiter = Limiter::new();
    limiter.set("rate=10 burst=20").unwrap();
    assert!(limiter.edit("rate = 50,", "rate = 51,").is_empty());
    assert_eq!(limiter.default_limit(), "10/s burst 20");
    assert_eq!(
        limiter.edit("rate = 100", "rate = 101"),
        ["rule default: the new configuration replaces rate 10/s"]
    );
    assert_eq!(limiter.default_limit(), "101/s burst 20");
    // Undoing the edit does not bring the set back.
    limiter.edit("", "");
    assert_eq!(limiter.default_limit(), "100/s burst 20");
    limiter.set("rate=11").unwrap();
    limiter.edit("", "");
    assert_eq!(limiter.default_limit(), "11/s burst 20");

    limiter.set("source=192.0.2.0/24 rule=dns rate=1 for=1h").unwrap();
    limiter.edit("rate = 500", "rate = 501");
    let [only] = &limiter.policy().overrides[..] else { panic!() };
    assert_eq!(only.limit.rate, Some(parsed("501")));
}

#[test]
fn a_set_outlasts_the_absence_of_its_rule() {
    let mut limiter = Limiter::new();
    limiter.set("rule=dns rate=1").unwrap();
    limiter.edit("'dns'", "'other'");
    assert!(limiter.listing().ignored[0].starts_with("rule dns (command line): there is no rule"));
    limiter.edit("", "");
    assert_eq!(limiter.policy().rules[0].limits.source.rate, Some(parsed("1")));
    limiter.edit("'dns'", "'other'");
    assert!(limiter.unset(UnsetRequest::Rule(parsed("dns"))).unwrap().starts_with("removed"));
}

#[test]
fn a_set_that_an_edit_puts_out_of_bounds_is_ignored() {
    let mut limiter = Limiter::new();
    limiter.set("burst=1000000").unwrap();
    limiter.edit("rate = 100", "rate = '1/day'");
    assert_eq!(limiter.default_limit(), "1/day burst 200");
    assert!(limiter.listing().ignored[0].contains("30 years"));
}

#[test]
fn a_timed_override_lies_over_the_lasting_one() {
    let mut limiter = Limiter::new();
    limiter.set("source=192.0.2.0/24 rule=dns rate=2 for=1m").unwrap();
    limiter.set("source=192.0.2.0/24 rule=dns burst=7").unwrap();
    let listing = limiter.listing();
    let shown: Vec<_> =
        listing.overrides.iter().map(|o| (o.limit.to_string(), o.ends_in)).collect();
    assert_eq!(shown, [("500/s burst 7".into(), None), ("2/s burst 7".into(), Some(60))]);
    assert_eq!(
        listing.find_override(listing.overrides.last().unwrap().source, "dns"),
        listing.overrides.last()
    );
    assert_eq!(listing.find_override(listing.overrides.last().unwrap().source, "default"), None);
}

#[test]
fn the_fleet_lies_between_the_file_and_the_command_line() {
    let mut limiter = Limiter::new();
    let setting = Setting { limit: request("rate=7 burst=8").limit, total: None };
    let target = Target::Rule { rule: parsed("default") };
    limiter.fleet.put_setting(target, setting, Moment::NEVER, Setting::default());
    assert_eq!(limiter.listing().rules[2].origin, Origin::Fleet);
    assert!(limiter.set("rate=9").unwrap().ends_with("7/s burst 8 -> 9/s burst 8"));
    let origins: Vec<_> = limiter.listing().rules.iter().map(|rule| rule.origin).collect();
    assert_eq!(origins, [Origin::File, Origin::File, Origin::CommandLine]);
}

#[test]
fn overlapping_temporary_limits_each_keep_their_expiry() {
    let cases: [(_, _, &[(&str, u64)]); 5] = [
        ("rate=7 burst=8 for=1h", "rate=9 for=1m", &[("9/s burst 8", 60), ("7/s burst 8", 3600)]),
        ("rate=7 burst=8 for=1m", "rate=9 for=1h", &[("9/s burst 8", 60), ("9/s burst 200", 3600)]),
        ("rate=7 burst=8 for=1m", "rate=9 for=1m", &[("9/s burst 8", 60)]),
        ("rate=7 for=1m", "rate=9 for=1h", &[("9/s burst 200", 3600)]),
        ("rate=7 burst=8 for=1m", "rate=9", &[("9/s burst 8", 60)]),
    ];
    for (of_fleet, of_host, expected) in cases {
        let mut limiter = Limiter::new();
        let Limiter { config, fleet, local, now, .. } = &mut limiter;
        fleet.set(&request(of_fleet), config, local, *now).unwrap();
        limiter.set(of_host).unwrap();
        let (rule, start) = (limiter.policy().rules.pop().unwrap(), limiter.now);
        let timed = rule.timed.iter().map(|(it, end)| (it.to_string(), start.until(*end) / SECOND));
        let expected = expected.iter().map(|(limits, seconds)| (limits.to_string(), *seconds));
        assert_eq!(Vec::from_iter(timed), Vec::from_iter(expected), "{of_fleet}, {of_host}");

        // `list` announces what a policy that is made at the first expiry has.
        let listed = limiter.listing().rules.pop().unwrap();
        limiter.wait(listed.ends_in.unwrap());
        assert_eq!(listed.afterwards.unwrap().to_string(), limiter.default_limit());
    }
}

#[test]
fn the_fleet_cannot_deny_this_host() {
    let mut limiter = Limiter::new();
    limiter.host.gateways = vec![parsed("10.0.0.1")];
    for source in ["10.0.0.0/8", "10.0.0.2"] {
        let key = EntryKey { source: parsed(source), access: Access::Deny, tag: None };
        limiter.fleet.put_entry(key, Moment::NEVER);
    }
    let policy = limiter.policy();
    assert_eq!(Vec::from_iter(policy.entries.iter().map(|e| e.source)), [parsed("10.0.0.2/32")]);
    assert_eq!((policy.gateways, policy.exempt_own_connections), (vec![parsed("10.0.0.1")], true));
    let listing = limiter.listing().about(parsed("10.0.0.2"));
    assert_eq!(
        listing.ignored,
        ["deny 10.0.0.0/8 (fleet): it covers this host's gateway 10.0.0.1"]
    );
    assert_eq!(Vec::from_iter(listing.entries.iter().map(|e| e.origin)), [Origin::Fleet]);
    let json = serde_json::to_string(&listing).unwrap();
    assert_eq!(serde_json::from_str::<Listing>(&json).unwrap(), listing);
}
