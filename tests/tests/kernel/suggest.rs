//! `suggest`, held to its word by `replay` and by the running limiter.

use ratelimit_tests::*;
use serde_json::Value;

const HOST: &str = "192.0.2.1";

fn outliers(suggestion: &Value) -> Vec<&str> {
    let services = suggestion["services"].as_array().unwrap().iter();
    let outliers = services.flat_map(|service| service["outliers"].as_array().unwrap());
    let mut sources: Vec<_> = outliers.map(|it| it["source"].as_str().unwrap()).collect();
    sources.sort_unstable();
    sources
}

/// Checks that the suggestion for `schedule` names exactly `expected`, and drops exactly those.
#[track_caller]
fn assert_limits_only(schedule: &mut Schedule, expected: &[&str]) -> String {
    let (bed, scratch) = (Testbed::new(), Scratch::default());
    let path = scratch.capture(schedule);
    assert_eq!(outliers(&bed.json(&format!("suggest {path}"))), expected);
    let config = bed.ok(&format!("suggest {path}"));
    assert!(expected.iter().all(|source| config.contains(source)), "{config}");
    bed.write_config(&config);
    bed.ok("check");

    let report = bed.json(&format!("replay {path}"));
    let mut losers: Vec<_> = losers(&report).into_iter().map(|(source, _)| source).collect();
    losers.sort_unstable();
    assert_eq!(losers, expected, "{config}");
    assert_eq!(report["unlisted_drops"], 0);
    config
}

#[test]
fn replaying_the_traffic_under_its_suggestion_drops_only_the_outliers() {
    let (host, mut schedule) = (ip(HOST), Schedule::default());
    let client = |network: &str, n: u32| Sources::Cycle(u32::MAX).nth(ip(network), n.into());
    for n in 0..300 {
        let (start, question) = (f64::from(n) / 100.0, Packet::udp(client("10.1.0.0", n), host));
        // A few resolvers are much busier than most, with no gap between them.
        let rate = 120.0 / f64::from(n + 1);
        schedule.stream(&question.ports(40000, 53), start, rate, 1 + (rate * 10.0) as u32).unwrap();
        let answer = Packet::udp(host, client("10.1.0.0", n)).ports(53, 40000);
        schedule.burst(&answer, start + 0.001, 1).unwrap();
    }
    for n in 0..40 {
        // Two page loads, on either side of the moment at which a counted second ends.
        let request = Packet::tcp(client("10.2.0.0", n), host, TcpFlags::Ack).ports(40000, 443);
        for (at, count) in [(0.0, 1), (0.999, 20 + n), (1.001, 20 + n)] {
            schedule.burst(&request.clone().size(3000), at, count).unwrap();
        }
        let player = Packet::udp(client("2001:db8:3::1", n), ip("2001:db8::1")).ports(27005, 27015);
        schedule.stream(&player, f64::from(n) / 10.0, 30.0, 200).unwrap();
    }
    // The host's download is the heaviest of all, and no concern of the limiter's.
    let download = Packet::tcp(ip("198.51.100.1"), host, TcpFlags::Ack).ports(443, 50000);
    let request = Packet::tcp(host, ip("198.51.100.1"), TcpFlags::Syn).ports(50000, 443);
    schedule.burst(&request, 0.0, 1).unwrap();
    schedule.stream(&download, 0.1, 10_000.0, 10_000).unwrap();

    let floods = [
        Packet::udp(ip("203.0.113.7"), host).ports(1, 53),
        Packet::tcp(ip("203.0.113.8"), host, TcpFlags::Syn).ports(1, 443),
        Packet::udp(ip("2001:db8:7::7"), ip("2001:db8::1")).ports(1, 27015),
    ];
    for flood in floods {
        schedule.stream(&flood, 2.0, 2000.0, 6000).unwrap();
    }
    let config =
        assert_limits_only(&mut schedule, &["2001:db8:7::/64", "203.0.113.7", "203.0.113.8"]);
    for (part, count) in
        [("[[rule]]", 3), ("\ntotal = ", 3), ("\nnew_sources = ", 3), ("[default]", 0)]
    {
        assert_eq!(config.matches(part).count(), count, "{part:?} in {config}");
    }
}

#[test]
fn traffic_to_scattered_ports_gets_a_default_limit() {
    let mut schedule = Schedule::default();
    for n in 0..200 {
        let call = Packet::udp([10, 0, 0, n].into(), ip(HOST)).ports(5004, 10_000 + u16::from(n));
        schedule.stream(&call, 0.0, 50.0, 100).unwrap();
    }
    schedule
        .stream(&Packet::udp(ip("203.0.113.7"), ip(HOST)).ports(1, 9999), 0.0, 5000.0, 10_000)
        .unwrap();
    assert!(assert_limits_only(&mut schedule, &["203.0.113.7"]).contains("[default]"));
}

#[test]
fn an_open_ssh_session_is_never_limited() {
    let mut schedule = Schedule::default();
    let ssh = |source, flags| Packet::tcp(source, ip(HOST), flags).ports(40000, 22);
    for n in 0..100 {
        schedule.stream(&ssh([10, 0, 0, n].into(), TcpFlags::Syn), 0.0, 1.0, 10).unwrap();
    }
    schedule.stream(&ssh(ip("198.51.100.1"), TcpFlags::Ack), 0.0, 9000.0, 9000).unwrap();
    let config = assert_limits_only(&mut schedule, &[]);
    assert!(config.contains("syn = true") && !config.contains("[default]"), "{config}");

    schedule.stream(&Packet::other(ip("198.51.100.2"), ip(HOST), 47), 0.0, 10.0, 2000).unwrap();
    assert!(assert_limits_only(&mut schedule, &[]).contains("[default]"));
}

#[test]
fn a_busy_tcp_client_is_no_outlier_and_its_transfers_set_no_limit() {
    let mut schedule = Schedule::default();
    let to_host = |source, flags| Packet::tcp(source, ip(HOST), flags).ports(40000, 443);
    for n in 0..50 {
        schedule.stream(&to_host([10, 0, 0, n].into(), TcpFlags::Syn), 0.0, 1.0, 10).unwrap();
    }
    let office = ip("198.51.100.1");
    schedule.stream(&to_host(office, TcpFlags::Syn), 0.0, 1000.0, 900).unwrap();
    let answer = Packet::tcp(ip(HOST), office, TcpFlags::Ack).ports(443, 40000);
    schedule.burst(&answer, 0.001, 1).unwrap();
    schedule.stream(&to_host(office, TcpFlags::Ack), 0.002, 20_000.0, 20_000).unwrap();
    schedule.stream(&to_host(ip("203.0.113.7"), TcpFlags::Ack), 0.0, 9000.0, 9000).unwrap();
    let config = assert_limits_only(&mut schedule, &["203.0.113.7"]);
    assert!(config.contains("established = false\nrate = \"1800/s\""), "{config}");
}

#[test]
fn watching_takes_no_reflected_packet_for_a_reply() {
    let bed = Testbed::new();
    let _daemon = bed.start("");
    let mut suggest = Process::spawn(bed.limiter().command("suggest --for 10m --json")).unwrap();
    suggest.wait_ready(|it| Ok(it.output()?.contains("Watching"))).unwrap();
    let ends = bed.wire.addresses(Family::V4);
    let socket = bed.server.run(|| Ok(std::net::UdpSocket::bind((ends.server, 2000))?)).unwrap();
    socket.send_to(b"?", (ends.client, 5300)).unwrap();
    bed.flood(&Packet::udp(ends.client, ends.server).ports(5300, 2000), Flood::of(150));
    bed.flood(&bed.udp("10.0.0.0").ports(53, 40000), Flood::of(400).sources(Sources::Cycle(40)));
    suggest.signal(Signal::SIGINT).unwrap();
    assert!(suggest.wait().unwrap().success(), "{:?}", suggest.output());
    let report: Value =
        serde_json::from_str(suggest.output().unwrap().lines().last().unwrap()).unwrap();
    // The client's "port unreachable" is one too.
    assert_eq!(report["capture"]["replies"], 151, "{report}");
    assert_eq!(report["services"][0]["rule"], "udp-40000");
}

#[test]
fn too_little_traffic_gets_no_guess() {
    let (bed, scratch, mut schedule) = (Testbed::new(), Scratch::default(), Schedule::default());
    schedule.burst(&bed.udp("203.0.113.7"), 0.0, 5).unwrap();
    bed.run(&format!("suggest {}", scratch.capture(&mut schedule)))
        .assert_fails(1, &["5 packets", "too few"]);
    bed.run("suggest").assert_fails(1, &["no daemon"]);
}

#[test]
fn watching_sees_passed_and_dropped_packets() {
    let bed = Testbed::new();
    let mut daemon = bed.start("--rate 1/min --burst 5");
    let mut suggest = Process::spawn(bed.limiter().command("suggest --for 10m")).unwrap();
    suggest.wait_ready(|it| Ok(it.output()?.contains("Watching"))).unwrap();
    let send = || {
        let clients = Flood::of(400).sources(Sources::Cycle(40));
        let (_, delivered) = bed.flood(&bed.udp("198.51.100.1").ports(1, 53), clients);
        (
            delivered.packets,
            bed.flood(&bed.udp("203.0.113.7").ports(1, 53), Flood::of(2000)).1.packets,
        )
    };
    assert_eq!(send(), (200, 5));
    suggest.signal(Signal::SIGINT).unwrap();
    assert!(suggest.wait().unwrap().success(), "{:?}", suggest.output());

    let output = suggest.output().unwrap();
    let (_watching, config) = output.split_once('\n').unwrap();
    for part in ["received 2400 packets", "interfaces = [\"eth0\"]", "sources: 41", "203.0.113.7"] {
        assert!(config.contains(part), "no {part:?} in {config}");
    }
    daemon.stop();
    let _daemon = bed.start_with_config(config);
    let (clients, flooder) = send();
    assert_eq!(clients, 400);
    assert!(flooder < 1000, "{flooder} passed under {config}");
}

#[test]
fn after_losing_packets_it_watches_fewer_sources_and_scales_the_totals_up() {
    let bed = Testbed::new();
    let mut daemon = bed.start("--rate 1000");
    let mut suggest = Process::spawn(bed.limiter().command("suggest --for 10m --json")).unwrap();
    suggest.wait_ready(|it| Ok(it.output()?.contains("Watching"))).unwrap();
    // More than the ring holds while nobody reads it.
    daemon.signal(Signal::SIGSTOP);
    bed.test_run(&bed.udp("203.0.113.7").frame().unwrap(), 20_000);
    daemon.signal(Signal::SIGCONT);
    suggest.wait_ready(|it| Ok(it.output()?.contains("one source in 4"))).unwrap();

    bed.flood(&bed.udp("10.0.0.0").ports(1, 53), Flood::of(4000).sources(Sources::Cycle(400)));
    suggest.signal(Signal::SIGINT).unwrap();
    assert!(suggest.wait().unwrap().success(), "{:?}", suggest.output());
    let output = suggest.output().unwrap();
    let report: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    let number = |key: &str| report["services"][0][key].as_u64().unwrap();
    assert!((70..130).contains(&number("sources")), "{report}");
    assert_eq!(report["capture"]["received"], 10 * number("sources"));
    assert_eq!(number("newcomers"), 4 * number("sources"));
}

#[test]
fn suggest_and_the_program_agree_on_what_is_neighbour_discovery() {
    let (bed, scratch) = (Testbed::new(), Scratch::default());
    let host = "2001:db8::1";
    let icmp = |kind, code| Packet::icmp(ip("2001:db8:1::7"), ip(host), kind, code);
    for (packet, exempt) in [
        (icmp(133, 0).hop_limit(255), true),
        (icmp(137, 0).hop_limit(255), true),
        (icmp(135, 0).hop_limit(254), false),
        (icmp(135, 1).hop_limit(255), false),
        (icmp(135, 0).hop_limit(255).extension(60, 8), false),
        (icmp(138, 0).hop_limit(255), false),
    ] {
        let mut schedule = Schedule::default();
        schedule.stream(&packet, 0.0, 100.0, 200).unwrap();
        let capture = format!("{} --host {host}", scratch.capture(&mut schedule));
        let replayed = bed.json(&format!("replay {capture} --rate 1/hour"));
        assert_eq!(replayed["dropped"]["packets"] == 0, exempt, "{packet:?}");
        let suggested = bed.run(&format!("suggest {capture}"));
        match exempt {
            true => suggested.assert_fails(1, &["0 packets"]),
            false => assert_eq!(suggested.code, 0, "{packet:?}"),
        }
    }
}

#[test]
fn nat64_clients_are_measured_one_by_one() {
    let (bed, scratch, mut schedule) = (Testbed::new(), Scratch::default(), Schedule::default());
    let from = |source: &str| Packet::udp(ip(source), ip("2001:db8::1")).ports(40000, 53);
    for n in 1..=20 {
        for source in [format!("64:ff9b::a00:{n:x}"), format!("2001:db8:64::a01:{n:x}")] {
            schedule.stream(&from(&source), 0.0, 2.0, 10).unwrap();
        }
    }
    schedule.stream(&from("2001:db8:64::cb00:7107"), 0.0, 1000.0, 5000).unwrap();
    let path = scratch.capture(&mut schedule);
    bed.write_config("nat64_prefixes = ['2001:db8:64::/96']");
    let suggestion = bed.json(&format!("suggest {path}"));
    assert_eq!(outliers(&suggestion), ["203.0.113.7"]);
    assert_eq!(suggestion["services"][0]["sources"], 41);

    bed.write_config(&bed.ok(&format!("suggest {path}")));
    assert!(matches!(losers(&bed.json(&format!("replay {path}")))[..], [("203.0.113.7", _)]));

    bed.write_config("not TOML");
    bed.ok(&format!("suggest {path}"));
    let named = format!("suggest {path} --config {}", Limiter::CONFIG);
    assert_ne!(bed.run(&named).code, 0);
}
