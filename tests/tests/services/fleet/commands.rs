use std::thread;

use nix::{
    sched::{CloneFlags, unshare},
    unistd::sethostname,
};
use serde_json::json;

use super::*;

#[test]
fn fleet_entries_and_limits_reach_every_host_and_go_again() {
    let (_redis, members) = fleet();
    let [a, b, c] = &members;
    a.bed.ok("deny 203.0.113.0/24 2001:db8::/32 --fleet");
    assert!(!a.passes("203.0.113.7"));
    b.bed.ok("allow 203.0.113.9 --fleet --tag office");
    c.bed.ok("set --rate 1/hour --burst 20 --fleet");
    a.bed.ok("set 198.51.100.2 --burst 7 --fleet");
    for member in &members {
        eventually("the override", || member.bed.json("list")["overrides"][0]["origin"] == "fleet");
        let sources = ["203.0.113.7", "2001:db8::1", "203.0.113.9", "198.51.100.1", "198.51.100.2"];
        assert_eq!(sources.map(|source| member.delivered(source, 9, 30)), [0, 0, 30, 20, 7]);
        assert!(member.bed.ok("explain 203.0.113.7").contains("deny 203.0.113.0/24 (fleet)"));
    }
    b.bed.run("unset 203.0.113.0/24").assert_fails(1, &["nothing was set"]);
    b.bed.ok("unset 203.0.113.0/24 --fleet");
    members.iter().for_each(|member| member.wait_passed("203.0.113.7"));
    c.bed.run("unset 203.0.113.0/24 --fleet").assert_fails(1, &["fleet", "nothing was set"]);
    c.bed.ok("unset --all --fleet");
    for member in &members {
        member.wait_passed("2001:db8::1");
        assert_eq!(member.delivered("198.51.100.2", 9, 30), 30);
    }
}

#[test]
fn fleet_denies_yield_to_a_local_allow_and_spare_the_host_and_the_server() {
    let (_redis, [a, b, c]) = fleet();
    b.bed.ok("allow 203.0.113.7");
    let answer = a.bed.ok(&format!("deny 203.0.113.7 198.18.0.254 {} --fleet", c.server));
    assert!(answer.contains("198.18.0.254 is not denied on this host"), "{answer}");
    c.wait_dropped("203.0.113.7");
    assert!(b.entries().contains(&c.server.to_string()));
    assert!(b.passes("203.0.113.7"));
    assert!(c.passes("198.18.0.254") && c.passes(&c.server.to_string()));
    let list = c.bed.ok("list");
    assert!(list.contains("this host's gateway") && list.contains("fleet's server"), "{list}");
}

#[test]
fn a_fleet_deny_of_ones_own_ssh_client_needs_force() {
    let (_redis, [a, b, _]) = fleet();
    let mut deny = a.bed.limiter().command("deny 203.0.113.7 --fleet");
    deny.env("SSH_CONNECTION", "203.0.113.7 50000 198.18.0.1 22");
    Outcome::of(&mut deny).assert_fails(1, &["SSH", "--force"]);
    assert!(b.entries().is_empty());
    assert_eq!(Outcome::of(deny.arg("--force")).code, 0);
    b.wait_dropped("203.0.113.7");
}

#[test]
fn a_fleet_limit_for_a_rule_that_a_host_lacks_is_shown_and_skipped() {
    let (_redis, [a, b, _]) = fleet();
    a.bed.run("set --rule web --rate 5 --fleet").assert_fails(2, &["no rule"]);
    a.configure("url = 'redis://SERVER'\n[[rule]]\nname = 'web'\nprotocol = 'tcp'\nrate = 9");
    a.bed.ok("reload");
    a.bed.ok("set --rule web --rate 5 --fleet");
    assert!(b.list()["ignored"][0].as_str().unwrap().starts_with("rule web (fleet)"));
    b.bed.ok("unset --rule web --fleet");
    assert_eq!(a.list()["rules"][2]["origin"], "file");
}

#[test]
fn overlapping_fleet_and_local_limits_each_expire_on_time_without_the_daemon() {
    for (of_fleet, of_host, burst_afterwards) in [
        ("--rate 1/hour --burst 5 --for 1h", "--burst 9 --for 2s", 5),
        ("--rate 1/hour --burst 5 --for 2s", "--rate 7/hour --for 1h", 7),
    ] {
        let mut redis = server("");
        let mut member = Member::joined(&mut redis, "a");
        member.bed.ok(&format!("set {of_fleet} --fleet"));
        member.bed.ok(&format!("set {of_host}"));
        member.daemon().kill();
        let mut sources = (0..=u16::MAX).map(|network| format!("2001:db8:{network:x}::1"));
        eventually("the limit that expires later", || {
            member.delivered(&sources.next().unwrap(), 9, 20) == burst_afterwards
        });
    }
}

#[test]
fn concurrent_fleet_changes_end_alike_everywhere_and_none_is_lost() {
    let (_redis, members) = fleet();
    thread::scope(|scope| {
        let values = ["--rate 77", "--bandwidth 7mbit", "--total 777"];
        for (n, (member, value)) in members.iter().zip(values).enumerate() {
            scope.spawn(move || {
                for round in 0..10 {
                    member.bed.ok(&format!("set 198.51.100.{round} {} --fleet", values[n % 2]));
                    member.bed.ok(&format!("set --rule shared --burst {}{round} --fleet", n + 1));
                    let verb = ["deny", "unset", "allow"][(n + round) % 3];
                    member.bed.ok(&format!("{verb} 203.0.113.{} --tag t --fleet", round % 4));
                }
                member.bed.ok(&format!("set {value} --fleet"));
            });
        }
    });
    let [a, b, c] = members.each_ref().map(Member::list);
    assert_eq!((&a, &a), (&b, &c));
    let overrides = a["overrides"].as_array().unwrap();
    let whole = |it: &&Value| it["limit"]["rate"] == "77/s" && it["limit"]["bandwidth"].is_string();
    assert_eq!(overrides.iter().filter(whole).count(), 10, "{a}");
    let limits = &a["rules"][2]["limits"];
    assert_eq!([&limits["source"]["rate"], &limits["total"]["rate"]], ["77/s", "777/s"]);
    assert!(limits["source"]["bandwidth"].is_string());
}

#[test]
fn fleet_reports_show_every_host_and_the_sum() {
    let (_redis, [a, b, mut c]) = fleet();
    a.bed.ok("deny 203.0.113.7 --fleet");
    for (member, count) in [(&a, 1), (&b, 20), (&c, 300)] {
        member.list();
        member.delivered("203.0.113.7", 9, count);
    }
    eventually("all counters", || a.bed.json("stats --fleet")["dropped"]["packets"] == 321);
    c.daemon().stop();
    eventually("silence", || b.bed.json("status --fleet")["hosts"][2]["online"] == false);
    let report = b.bed.json("stats --fleet");
    let hosts = report["hosts"].as_array().unwrap().iter();
    let hosts: Vec<_> = hosts.map(|it| json!([it["name"], it["dropped"]["packets"]])).collect();
    assert_eq!(json!(hosts), json!([["a", 1], ["b", 20], ["c", 300]]));
    assert_eq!(report["reasons"]["denied"]["packets"], 321);
    assert!(report["hosts"][2]["last_seen_seconds"].as_f64().unwrap() >= 5.0);
    let text = a.bed.ok("status --fleet");
    assert!(text.contains("silent") && text.contains("2 of 3 online"), "{text}");

    c.start("");
    eventually("the same host", || a.bed.ok("status --fleet").contains("3 of 3 online"));
}

#[test]
fn a_fleet_follows_a_host_name_that_is_set_after_the_start() {
    let mut redis = server("");
    let mut member = Member::new(&mut redis, "");
    member.bed.write_config(&format!("fleet.url = 'redis://{}'", member.server));
    // The host name that changes is that of this thread's own namespace.
    let test = || {
        unshare(CloneFlags::CLONE_NEWUTS).unwrap();
        let names_are = |member: &Member, name: &str| {
            eventually(name, || {
                let report = member.bed.json("status --fleet");
                let hosts = report["hosts"].as_array().unwrap().iter();
                report["fleet"]["name"] == name && hosts.map(|it| &it["name"]).eq([name])
            });
        };
        sethostname("localhost").unwrap();
        member.start("");
        names_are(&member, "localhost");
        sethostname("web-1").unwrap();
        names_are(&member, "web-1");
        member.daemon().stop();
        sethostname("web-2").unwrap();
        member.start("");
        names_are(&member, "web-2");
    };
    thread::scope(|scope| scope.spawn(test).join().unwrap());
}

#[test]
fn text_from_the_fleet_is_shown_escaped() {
    const TEXT: &str = "a\u{2028}\u{202e}MARK";
    let mut redis = server("");
    let [a, b] = [TEXT, "b"].map(|name| Member::joined(&mut redis, name));
    let tagged = Outcome::of(a.bed.limiter().command("deny 203.0.113.1 --fleet --tag").arg(TEXT));
    assert_eq!(tagged.code, 0);
    a.delivered("203.0.113.2", 53, 10);
    b.wait_dropped("203.0.113.2");
    assert_eq!(b.list()["entries"][0]["tag"], TEXT);
    eventually("both hosts", || b.bed.ok("status --fleet").contains("2 of 2 online"));
    for command in ["list", "explain 203.0.113.1", "explain 203.0.113.2", "status --fleet"] {
        for text in [b.bed.ok(command), b.bed.ok(&format!("{command} --json"))] {
            assert!(text.contains("MARK") && !text.contains(['\u{2028}', '\u{202e}']), "{text:?}");
        }
    }
}

#[test]
fn a_reload_joins_and_leaves_a_fleet() {
    let (_redis, [a, b, _]) = fleet();
    a.bed.ok("deny 203.0.113.7 --fleet");
    a.delivered("203.0.113.8", 53, 10);
    b.wait_dropped("203.0.113.8");
    b.bed.write_config(RULES);
    b.bed.ok("reload");
    assert!(b.passes("203.0.113.7") && b.passes("203.0.113.8"));
    for command in ["deny 203.0.113.9 --fleet", "status --fleet"] {
        b.bed.run(command).assert_fails(1, &["no fleet", "[fleet]"]);
    }
    b.configure("url = 'redis://SERVER'");
    b.bed.ok("reload");
    assert!(!b.passes("203.0.113.7") && !b.passes("203.0.113.8"));
}

#[test]
fn a_host_takes_in_more_fleet_entries_than_fit_one_answer() {
    let (mut redis, [a, ..]) = fleet();
    let sources = Vec::from_iter((0..5000).map(|n| format!("2001:db8:{n:x}::1")));
    a.bed.ok(&format!("deny {} --fleet", sources.join(" ")));
    redis.ask(&["FLUSHALL"]).unwrap();
    a.list();
    assert_eq!(Member::joined(&mut redis, "d").entries().len(), 5000);
}

#[test]
fn overrides_of_the_fleet_that_no_longer_fit_prevent_no_reload_and_no_start() {
    let mut redis = server("");
    let mut member = Member::joined(&mut redis, "a");
    for command in
        ["set 10.4.0.0/16 --rate 4/hour", "set 10.5.0.0/16 --rate 5/hour", "deny 10.6.0.0/16"]
    {
        member.bed.ok(&format!("{command} --fleet"));
    }
    let effects = |member: &Member, round: u8| {
        [4, 5, 6].map(|network| member.delivered(&format!("10.{network}.0.{round}"), 9, 10))
    };
    // The rules have three different limits, so this leaves room for one more.
    member.configure(&format!("url = 'redis://SERVER'\n{}", different_overrides(MAX_LIMITS - 4)));
    let printed = member.bed.ok("reload");
    assert!(printed.contains("not in force") && printed.contains("10.5.0.0/16"), "{printed}");
    assert_eq!(effects(&member, 1), [4, 10, 0]);

    member.daemon().stop();
    member.start("");
    assert_eq!(effects(&member, 2), [4, 10, 0]);
    assert!(member.bed.ok("status").contains("10.5.0.0/16"));
}

#[test]
#[ignore = "long"]
fn a_full_fleet_takes_an_allow_but_no_deny() {
    let mut redis = server("");
    let fill = r#"for n = 0, 99999 do
        local key = string.format('deny 10.%d.%d.%d', n / 65536, n / 256 % 256, n % 256)
        redis.call('HSET', KEYS[1], key, '1 0 0 "entry"') end"#;
    redis.ask(&["EVAL", fill, "1", "ratelimit:records"]).unwrap();
    let member = Member::joined(&mut redis, "a");
    member.wait_dropped("10.0.0.1");
    member.bed.run("deny 203.0.113.7 --fleet").assert_fails(2, &["100000"]);
    member.bed.ok("allow 10.0.0.1 --fleet");
    assert!(member.passes("10.0.0.1") && !member.passes("10.0.0.2"));
}
