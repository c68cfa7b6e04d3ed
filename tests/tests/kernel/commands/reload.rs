//! A reload is all or nothing.

use nix::mount::{MsFlags, mount};
use ratelimit_tests::{Counters, Limiter, Signal, Testbed, eventually, repeat_during};

use super::{FLOODER, OTHER, VOLLEY, assert_says, attached, runs, volleys};

/// Both drop the flooder and pass DNS from the other, each by other means. The lists or ports of
/// one with the rules of the other would get one of them wrong.
const POLICIES: [&str; 2] = [
    "rule = [
        { name = 'dns', ports = [53], action = 'pass' },
        { name = 'rest', action = 'drop' },
    ]
    deny = { sources = ['203.0.113.7'] }",
    "rule = [
        { name = 'flooder', from = ['203.0.113.7'], action = 'drop' },
        { name = 'web', ports = [80], action = 'drop' },
    ]
    allow = { sources = ['198.51.100.7'] }
    deny = { sources = ['198.51.100.0/24'] }",
];

#[test]
fn every_packet_sees_the_old_policy_or_the_new() {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config(POLICIES[0]);
    let program = attached(&bed);
    for (source, passes) in [(FLOODER, 0), (OTHER, 1)] {
        let (before, frame) = (bed.counters(), bed.udp(source).ports(1, 53).frame().unwrap());
        let reloads = || {
            for policy in POLICIES.iter().cycle().take(20) {
                bed.write_config(policy);
                bed.ok("reload");
            }
        };
        let sent = repeat_during(|| _ = runs(&program, &frame, 1), reloads);
        let expected =
            Counters { passed: sent * passes, dropped: sent * (1 - passes), would_drop: 0 };
        assert_eq!(bed.counters().since(before), expected, "{source}");
    }
}

#[test]
fn reloads_under_traffic_never_refill_an_unchanged_rule() {
    let bed = Testbed::new();
    let dns = "[[rule]]\nname = 'dns'\nports = [53]\nrate = '1/day'\nburst = 5\n";
    let _daemon = bed.start_with_config(dns);
    let (program, frame) = (attached(&bed), bed.udp(FLOODER).ports(1, 53).frame().unwrap());
    let reloads = || {
        for round in 0..8 {
            let new =
                |n| format!("[[rule]]\nname = 'r{round}-{n}'\nports = [1]\nrate = {}\n", n + 1);
            // So many new names that the slots of old ones are given away.
            bed.write_config(&((0..round * 35).map(new).collect::<String>() + dns));
            bed.ok("reload");
        }
    };
    let sent = repeat_during(|| _ = runs(&program, &frame, 1), reloads);
    let stats = bed.json("stats");
    let rule = stats["rules"].as_array().unwrap().iter().find(|it| it["name"] == "dns").unwrap();
    let expected = Counters { passed: 5, dropped: sent - 5, would_drop: 0 };
    assert_eq!([rule, &stats].map(|it| Counters::from_stats(it).unwrap()), [expected; 2]);
}

#[test]
fn a_failed_reload_names_the_line_and_keeps_the_old_policy() {
    let bed = Testbed::new();
    let mut daemon = bed.start_with_config("[default]\nrate = '3/hour'");
    assert_eq!(volleys(&bed, [FLOODER]), [3]);
    let too_many: String =
        (0..257).map(|n| format!("[[rule]]\nname = 'r{n}'\nrate = 1\n")).collect();
    for (config, words) in [
        ("[default]\nrate = '9/hour'\nbrust = 5", &["config.toml:3", "brust"][..]),
        ("[default]\nrate = '9/hour", &["config.toml:2"]),
        ("[default]\nrate = '9/hour'\n[deny]\nfiles = ['absent.txt']", &["absent.txt"]),
        (&too_many, &["256"]),
    ] {
        bed.write_config(config);
        bed.run(&format!("check --config {}", Limiter::CONFIG)).assert_fails(1, words);
        bed.run("reload").assert_fails(1, words);
    }
    bed.write_config("colour = 'red'");
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_log("colour");
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [0, 3]);

    bed.write_config("[default]\nrate = '9/hour'");
    daemon.signal(Signal::SIGHUP);
    eventually("SIGHUP to reload", || volleys(&bed, [FLOODER]) != [0]);
    assert_eq!(volleys(&bed, [OTHER]), [9]);
}

#[test]
fn a_file_that_has_gone_is_not_taken_for_an_empty_one() {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config("[default]\nrate = '3/hour'");
    bed.ok("set --rate 4/hour");
    bed.server.run(|| Ok(std::fs::remove_file(Limiter::CONFIG)?)).unwrap();
    bed.run("reload").assert_fails(1, &[Limiter::CONFIG, "No such file"]);
    assert_eq!(volleys(&bed, [FLOODER]), [4]);
}

#[test]
fn an_empty_file_is_refused_but_a_comment_removes_all_limits() {
    let bed = Testbed::new();
    let mut daemon = bed.start_with_config("[default]\nrate = '3/hour'");
    let words = [Limiter::CONFIG, "is empty", "comment"];
    for empty in ["", "\n", " \r\n", "\u{feff}"] {
        bed.write_config(empty);
        bed.run("check").assert_fails(1, &words);
        bed.run("reload").assert_fails(1, &words);
    }
    assert_eq!(volleys(&bed, [FLOODER]), [3]);
    bed.write_config("# No limits.");
    bed.ok("reload");
    assert_eq!(volleys(&bed, [FLOODER]), [VOLLEY]);

    daemon.stop();
    bed.write_config("");
    bed.run("run eth0").assert_fails(1, &words);
}

#[test]
fn a_failure_after_the_switch_reports_the_new_policy() {
    let bed = Testbed::new();
    let _second = bed.add_wire(1);
    bed.write_config("interfaces = ['eth0', 'eth1']\n[default]\nrate = '3/hour'");
    let _daemon = bed.start_command(bed.limiter().command("run"));

    // Taking the filter off eth1 removes a pin, which happens after the switch.
    let (flags, none) = (MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY, None::<&str>);
    bed.server.run(|| Ok(mount(none, "/sys/fs/bpf", none, flags, none)?)).unwrap();
    bed.write_file("bad.txt", "5.6.7.8");
    bed.write_config(
        "interfaces = ['eth0']\n[default]\nrate = '5/hour'\n[deny]\nfiles = ['bad.txt']",
    );
    bed.run("reload").assert_fails(1, &["the new policy is in force", "eth1"]);
    assert_eq!(volleys(&bed, [OTHER, "5.6.7.8"]), [5, 0]);
    assert_says(&bed.ok("list"), &["5/hour", "bad.txt"]);

    // Later changes start from the new configuration.
    bed.ok("deny 192.0.2.1");
    assert_eq!(volleys(&bed, [FLOODER, "5.6.7.8"]), [5, 0]);
}
