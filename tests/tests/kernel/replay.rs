//! `replay`, on captures whose every timestamp is known.

use std::fs::{self, File};
use std::time::Duration;

use ratelimit_tests::*;
use serde_json::{Value, json};

const HOST: &str = "192.0.2.1";
const FLOODER: &str = "203.0.113.7";

fn udp(source: &str) -> Packet {
    Packet::udp(ip(source), ip(if source.contains(':') { "2001:db8::1" } else { HOST }))
}

fn replay(bed: &Testbed, schedule: &mut Schedule, options: &str) -> Value {
    let scratch = Scratch::default();
    bed.json(&format!("replay {} {options}", scratch.capture(schedule)))
}

fn verdicts(report: &Value) -> (u64, u64) {
    let counters = Counters::from_stats(report).unwrap();
    (counters.passed, counters.dropped)
}

#[test]
fn the_captures_own_time_counts_and_nothing_is_attached() {
    let (bed, mut schedule) = (Testbed::new(), Schedule::default());
    schedule.burst(&udp(FLOODER), 0.0, 32).unwrap();
    schedule.burst(&udp(FLOODER), 5.0 * 60.0 + 1.0, 8).unwrap();
    schedule.stream(&udp("203.0.113.8"), 0.0, 1.0 / 60.0, 100).unwrap();
    let report = replay(&bed, &mut schedule, "--rate 1/min --burst 20");
    assert_eq!(verdicts(&report), (125, 15));
    let row = json!({"source": FLOODER, "rule": "default", "dropped": 15, "passed": 25, "reason": "rate"});
    assert_eq!(report["sources"][0], row);
    assert_eq!(report["capture"]["host"], json!([HOST]));

    assert_eq!(bed.program_id(), None);
    let left = output_of(bed.server.command("ls").args(["-R", "/sys/fs/bpf", "/run/ratelimit"]));
    assert!(!left.unwrap().lines().any(|line| line.contains("ratelimit") && !line.ends_with(':')));

    let _daemon = bed.start("--rate 1");
    for key in bed.json("stats").as_object().unwrap().keys() {
        assert!(report.get(key).is_some(), "no {key} in {report}");
    }
}

#[test]
fn rules_lists_overrides_and_bans_apply() {
    let bed = Testbed::new();
    bed.write_file("bad.txt", "198.51.100.0/24\n");
    bed.write_config(
        r#"
        allow.sources = ["203.0.113.1"]
        deny.files = ["bad.txt"]
        override = [{ source = "2001:db8:7::9", rate = "7/min" }]
        default = { rate = "2/min", ban = { after = 3, within = "1m", for = "1m" } }
        rule = [{ name = "dns", protocol = "udp", ports = [53], rate = "5/min" }]
        "#,
    );
    let mut schedule = Schedule::default();
    for source in ["203.0.113.1", "198.51.100.1", "2001:db8:7::7", "2001:db8:7::8", "2001:db8:7::9"]
    {
        let packet =
            if source.contains(':') { udp(source).extension(60, 160) } else { udp(source) };
        schedule.burst(&packet.ports(1, 53).vlans(&[5, 6]).size(1000), 0.0, 10).unwrap();
    }
    schedule.burst(&udp(FLOODER), 1.0, 9).unwrap();
    let report = replay(&bed, &mut schedule, "");
    let expected = [
        ("2001:db8:7::/64", 15),
        ("198.51.100.1", 10),
        (FLOODER, 4),
        ("2001:db8:7::9", 3),
        (FLOODER, 3),
    ];
    assert_eq!(losers(&report), expected);
    assert_eq!(report["rules"][0]["name"], "dns");
    assert_eq!(report["rules"][0]["dropped"]["bytes"], 18 * 1000);
    assert_eq!(report["reasons"]["banned"]["packets"], 4);
}

#[test]
fn only_what_the_host_received_counts_and_its_own_connections_lose_nothing() {
    let (bed, mut schedule) = (Testbed::new(), Schedule::default());
    let from = |source| Packet::tcp(ip(source), ip(HOST), TcpFlags::Ack).ports(443, 40000);
    let to = |flags| Packet::tcp(ip(HOST), ip("198.51.100.1"), flags).ports(40000, 443);
    schedule.burst(&to(TcpFlags::Syn), 0.0, 1).unwrap();
    schedule.burst(&to(TcpFlags::Ack), 1.0, 50).unwrap();
    schedule.burst(&from("198.51.100.1").size(40 + 3 * 1460), 1.0, 100).unwrap();
    schedule.burst(&from(FLOODER).size(40 + 3 * 1460), 1.0, 100).unwrap();
    let report = replay(&bed, &mut schedule, "--rate 10");
    assert_eq!((verdicts(&report), losers(&report)), ((310, 290), vec![(FLOODER, 290)]));
    assert_eq!(report["passed"]["bytes"], 310 * 1500);

    bed.write_config("exempt_own_connections = false");
    assert_eq!(verdicts(&replay(&bed, &mut schedule, "--rate 10")), (20, 580));

    let report = replay(&bed, &mut schedule, "--rate 10 --host 198.51.100.0/24");
    assert_eq!(losers(&report), [(HOST, 40)]);
    assert_eq!(report["capture"]["host_from"], "option");
}

#[test]
fn pings_errors_and_fragments_that_answer_the_host_lose_nothing() {
    let (bed, scratch) = (Testbed::new(), Scratch::default());
    bed.write_config("[[rule]]\nname = 'all'\naction = 'drop'");
    let (host, peer) = (ip(HOST), ip("198.51.100.1"));
    let [question, served] =
        [(40000, 53), (53, 40000)].map(|(from, to)| Packet::udp(host, peer).ports(from, to));
    let data = Packet::tcp(host, peer, TcpFlags::Ack).ports(443, 40000);
    let error = |about: &Packet| {
        Packet::icmp(ip("10.0.0.1"), host, 3, 4).payload(&about.bytes(Framing::Ip).unwrap()[..28])
    };
    let frames = |packets: &[Packet]| Vec::from_iter(packets.iter().map(|it| it.frame().unwrap()));
    let answer = Packet::udp(peer, host).ports(53, 40000).size(2900);
    let mut arriving =
        frames(&[Packet::icmp(peer, host, 0, 0), error(&question), error(&served), error(&data)]);
    arriving.extend(answer.fragments(Framing::Ethernet, 1480).unwrap());
    let sent = frames(&[Packet::icmp(host, peer, 8, 0), question, served, data]);
    for (sent, expected) in [(sent, (6, 0)), (Vec::new(), (0, 6))] {
        let (path, times) =
            (scratch.path("answers.pcap"), (0..).map(std::time::Duration::from_millis));
        write_capture(path.as_ref(), times.zip(sent.iter().chain(&arriving))).unwrap();
        assert_eq!(verdicts(&bed.json(&format!("replay {path} --host {HOST}"))), expected);
    }
}

#[test]
fn a_flooder_is_still_named_after_more_sources_than_any_table_holds() {
    let (bed, scratch) = (Testbed::new(), Scratch::default());
    bed.write_config("max_sources = 1024");
    let flood = (0..1000).map(|_| udp(FLOODER));
    let strangers = (0..210_000)
        .map(|n| Packet::udp(Sources::Cycle(u32::MAX).nth(ip("10.0.0.0"), n), ip(HOST)));
    let times = (0..).map(|n| Duration::from_micros(100) * n);
    let path = scratch.path("many.pcap");
    write_capture(path.as_ref(), times.zip(flood.chain(strangers).map(|it| it.frame().unwrap())))
        .unwrap();
    let report = bed.json(&format!("replay {path} --rate 10/min"));
    assert_eq!((verdicts(&report), losers(&report)), ((210_010, 990), vec![(FLOODER, 990)]));
    assert_eq!((&report["sources_exact"], &report["unlisted_drops"]), (&json!(false), &json!(0)));
}

#[test]
fn timestamps_that_step_back_cost_a_steady_source_nothing() {
    let (bed, scratch) = (Testbed::new(), Scratch::default());
    let swapped = (0..100).map(|n| 3_600_000 + 100 * (n ^ 3));
    let after_the_clock_was_set = (0..100).map(|n| 100 * n);
    let times = swapped.chain(after_the_clock_was_set).map(Duration::from_millis);
    let path = scratch.path("steps.pcap");
    write_capture(path.as_ref(), times.map(|at| (at, udp(FLOODER).frame().unwrap()))).unwrap();
    assert_eq!(verdicts(&bed.json(&format!("replay {path} --rate 10 --burst 2"))), (200, 0));
    let (passed, _) = verdicts(&bed.json(&format!("replay {path} --rate 1 --burst 2")));
    assert_eq!(passed, 2 + 19);
}

#[test]
fn a_file_that_is_cut_off_counts_up_to_there_also_on_the_standard_input() {
    let (bed, scratch, mut schedule) = (Testbed::new(), Scratch::default(), Schedule::default());
    schedule.burst(&udp(FLOODER), 0.0, 32).unwrap();
    let path = scratch.capture(&mut schedule);
    let bytes = fs::read(&path).unwrap();
    fs::write(&path, &bytes[..bytes.len() - 5]).unwrap();
    let mut command = bed.limiter().command("replay - --rate 20");
    let text = output_of(command.stdin(File::open(&path).unwrap())).unwrap();
    for part in ["Host: 192.0.2.1 (inferred", "received 31 packets", "cut off", FLOODER] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

#[test]
fn what_is_missing_is_named() {
    let bed = Testbed::new();
    bed.run("replay any.pcap").assert_fails(2, &["--rate or --config"]);
    bed.run("replay /no/such.pcap --rate 1").assert_fails(1, &["/no/such.pcap", "No such file"]);
}

#[test]
fn a_capture_that_does_not_tell_its_host_says_so() {
    let (bed, scratch, mut schedule) = (Testbed::new(), Scratch::default(), Schedule::default());
    schedule.burst(&Packet::udp(ip(FLOODER), ip("224.0.0.251")), 0.0, 3).unwrap();
    let report = bed.ok(&format!("replay {} --rate 1", scratch.capture(&mut schedule)));
    assert!(report.starts_with("Host: unknown.") && report.contains("--host"), "{report}");
}

#[test]
fn frames_in_pppoe_and_mpls_are_judged_as_the_running_filter_judges_them() {
    let (bed, scratch) = (Testbed::new(), Scratch::default());
    let (label, last_label) = ([0, 1, 0x10, 64], [0, 1, 0x11, 64]);
    let pppoe = [0x88, 0x64, 0x11, 0, 0, 1, 0, 102];
    let labels = |count: usize| [&[0x88, 0x47][..], &label.repeat(count - 1), &last_label].concat();
    let frame = |headers: &[u8], source| {
        [&[2; 12], headers, &udp(source).size(100).bytes(Framing::Ip).unwrap()].concat()
    };
    let mut frames = vec![frame(&[&pppoe[..], &[0xc0, 0x21]].concat(), FLOODER)];
    for (source, ppp) in [(FLOODER, 0x21), ("2001:db8:7::7", 0x57)] {
        let headers = [
            [&pppoe[..], &[0, ppp]].concat(),
            [&[0x81, 0, 0, 7], &pppoe[..], &[ppp]].concat(),
            [&pppoe[..], &[0x02, 0x81], &last_label].concat(),
            [&[0x88, 0x48][..], &last_label].concat(),
            labels(15),
        ];
        frames.extend(headers.map(|headers| frame(&headers, source)));
    }
    frames.push(frame(&labels(16), FLOODER));
    let path = scratch.path("wrapped.pcap");
    write_capture(path.as_ref(), (0..).map(Duration::from_millis).zip(frames.clone())).unwrap();
    let report = bed.json(&format!("replay {path} --rate 1/hour"));
    assert_eq!(losers(&report), [(FLOODER, 4), ("2001:db8:7::/64", 4)]);
    let left_out = &report["capture"]["left_out"];
    assert_eq!((&left_out["not_ip"], &left_out["unreadable"]), (&json!(1), &json!(1)));

    let _daemon = bed.start("--rate 1/hour");
    bed.verdicts(&frames);
    let reasons = &bed.json("stats")["reasons"];
    assert_eq!(reasons["rate"]["bytes"], report["reasons"]["rate"]["bytes"]);
    assert_eq!(reasons["malformed"]["packets"], 1);
}

#[test]
fn nat64_clients_are_listed_as_their_ipv4_addresses() {
    let (bed, mut schedule) = (Testbed::new(), Schedule::default());
    bed.write_config("nat64_prefixes = ['2001:db8:64::/48']");
    for source in [FLOODER, "64:ff9b::cb00:7107", "2001:db8:64:cb00:71:700::", "64:ff9b::a00:1"] {
        schedule.burst(&udp(source), 0.0, 3).unwrap();
    }
    let report = replay(&bed, &mut schedule, "--rate 1/hour");
    assert_eq!(losers(&report), [(FLOODER, 8), ("10.0.0.1", 2)]);

    // An override for an IPv6 address gives it a bucket of its own.
    bed.write_config(
        "nat64_prefixes = ['2001:db8:64::/48']
        override = [{ source = '2001:db8:64::/48', rate = '2/hour' }]",
    );
    let report = replay(&bed, &mut schedule, "--rate 1/hour");
    assert_eq!(losers(&report), [(FLOODER, 5), ("10.0.0.1", 2), ("2001:db8:64:cb00:71:700::", 1)]);
}
