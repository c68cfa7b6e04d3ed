//! Which rule judges a packet.

use ratelimit_dataplane::kernel::{Outcome, Reason};
use ratelimit_tests::{Framing, Packet, TcpFlags, ip};

use super::rig::{OVER_RATE, Rig, server, tcp, udp};

const V4: &str = "203.0.113.7";
const V6: &str = "2001:db8::7";
const BY_RULE: Outcome = Outcome::Dropped(Reason::Rule);
const HIDDEN: Outcome = Outcome::Dropped(Reason::HiddenPorts);

fn rule(name: &str, keys: &str) -> String {
    format!("[[rule]]\nname = '{name}'\n{}\n", keys.replace("; ", "\n"))
}

fn fragments(packet: Packet, step: usize) -> Vec<Vec<u8>> {
    packet.size(200).fragments(Framing::Ethernet, step).unwrap()
}

#[test]
fn each_condition_tells_packets_apart() {
    let mut rig = Rig::new("");
    for (source, echo) in [(V4, 8), (V6, 128)] {
        let (from, to) = (ip(source), server(source));
        let port = |port| udp(source).ports(1000, port);
        let neighbour = if from.is_ipv4() { "203.0.113.8" } else { "2001:db8::8" };
        let flags = [TcpFlags::SynAck, TcpFlags::Ack, TcpFlags::Rst].map(|it| tcp(source, it));
        let syn = tcp(source, TcpFlags::Syn);
        let cases = [
            ("protocol = 'udp'".into(), vec![udp(source)], vec![syn.clone()]),
            ("protocol = 'icmp'".into(), vec![Packet::icmp(from, to, echo, 0)], vec![udp(source)]),
            ("protocol = 47".into(), vec![Packet::other(from, to, 47)], vec![udp(source)]),
            (
                "ports = [53, '5300-5310', 65535]".into(),
                vec![port(53), port(5300), port(5310), port(65535), syn.clone().ports(1, 53)],
                vec![port(0), port(52), port(5299), port(5311), udp(source).ports(53, 9)],
            ),
            ("source_ports = [123]".into(), vec![udp(source).ports(123, 9)], vec![port(123)]),
            ("syn = true".into(), vec![syn.clone()], flags.to_vec()),
            ("syn = false".into(), flags.to_vec(), vec![syn]),
            (format!("from = ['{source}']"), vec![udp(source)], vec![udp(neighbour)]),
            (format!("to = ['{to}']"), vec![udp(source)], vec![Packet::udp(from, ip(neighbour))]),
        ];
        for (condition, matching, other) in cases {
            rig.reload(&rule("probe", &format!("{condition}; action = 'drop'")));
            for (packets, expected) in [(matching, BY_RULE), (other, Outcome::Passed)] {
                for packet in packets {
                    assert_eq!(rig.outcome(&packet), expected, "{condition}: {packet:?}");
                }
            }
        }
    }
}

#[test]
fn each_of_256_rules_has_its_own_buckets_and_the_first_match_wins() {
    let limited = |n: u16| {
        rule(
            &format!("r{n}"),
            &format!("ports = ['1000-{}']; rate = '{}/hour'", 1000 + n, n % 5 + 1),
        )
    };
    let mut rig = Rig::new(&((0..256).map(limited).collect::<String>() + "[default]\nrate = 7"));
    for n in 0..256 {
        assert_eq!(rig.passes(&udp(V4).ports(1, 1000 + n), 8), u64::from(n % 5 + 1), "rule {n}");
    }
    assert_eq!(rig.passes(&udp(V4).ports(1, 1256), 8), 7);
    assert_eq!(rig.counted(|rule, outcome| rule == Some("r255") && outcome == OVER_RATE).0, 7);
}

#[test]
fn a_later_fragment_matches_no_port_rule() {
    let ports = rule("ports", "ports = ['0-65535']; action = 'pass'");
    let mut rig = Rig::new(&(ports + &rule("later", "fragment = true; action = 'drop'")));
    for source in [V4, V6] {
        let pieces = fragments(udp(source), 64);
        let outcomes: Vec<_> = pieces.iter().map(|frame| rig.judge(frame)).collect();
        assert_eq!(outcomes, [Outcome::Passed, BY_RULE, BY_RULE]);
    }
}

#[test]
fn hidden_ports_are_dropped_only_where_a_port_rule_could_have_applied() {
    let tiny = |source| fragments(tcp(source, TcpFlags::Syn), 8).remove(0);
    let chain = (0..12).fold(udp(V6), |packet, _| packet.extension(60, 8)).frame().unwrap();
    let mut rig = Rig::new("");
    for (keys, of_tiny, of_chain) in [
        ("protocol = 'tcp'; ports = [22]; rate = 100", [HIDDEN; 2], HIDDEN),
        ("syn = true; action = 'pass'", [HIDDEN; 2], HIDDEN),
        ("protocol = 'udp'; ports = [53]; rate = 100", [Outcome::Passed; 2], HIDDEN),
        (
            "ports = [22]; from = ['203.0.113.7']; rate = 1",
            [HIDDEN, Outcome::Passed],
            Outcome::Passed,
        ),
        ("rate = 100", [Outcome::Passed; 2], Outcome::Passed),
    ] {
        rig.reload(&rule("probe", keys));
        assert_eq!([V4, V6].map(|source| rig.judge(&tiny(source))), of_tiny, "{keys}");
        assert_eq!(rig.judge(&chain), of_chain, "{keys}");
    }
}

#[test]
fn ports_in_a_frames_padding_are_no_way_into_a_pass_rule() {
    let mut rig = Rig::new(&rule("open", "ports = [443]; action = 'pass'"));
    let mut frame = udp(V4).ports(1, 443).frame().unwrap();
    // The IP packet ends with its header, as a first fragment.
    frame[16..18].copy_from_slice(&20u16.to_be_bytes());
    frame[20] = 0x20;
    assert_eq!(rig.judge(&frame), HIDDEN);
}

#[test]
fn a_dry_rule_counts_and_takes_no_protection_away() {
    let trial = rule(
        "trial",
        "rate = '2/hour'; dry_run = true; ban = { after = 1, within = '1s', for = '1h' }",
    );
    let mut rig = Rig::new(&(trial + "[default]\nrate = '5/hour'"));
    assert_eq!(rig.passes(&udp(V4), 12), 5);
    let count = |name, wanted| rig.counted(|rule, it| rule == Some(name) && it == wanted).0;
    assert_eq!(count("default", Outcome::Passed), 2);
    assert_eq!(count("trial", Outcome::WouldDrop(Reason::Rate)), 3);
    assert_eq!(count("trial", Outcome::WouldDropToo(Reason::Rate)), 7);
    assert_eq!(count("default", OVER_RATE), 7);
    let rows = rig.sources();
    let mut rows: Vec<_> = rows.map(|row| (row.rule.unwrap(), row.passed, row.dropped)).collect();
    rows.sort();
    assert_eq!(rows, [("default".into(), 5, 7), ("trial".into(), 2, 10)]);

    rig.reload(
        &(rule("trial", "action = 'pass'; dry_run = true") + &rule("all", "action = 'drop'")),
    );
    assert_eq!(rig.outcome(&udp(V4)), BY_RULE);
}

#[test]
fn rules_keep_buckets_and_counters_when_they_move() {
    let [a, b] = [("a", 1), ("b", 2)]
        .map(|(name, port)| rule(name, &format!("ports = [{port}]; rate = '3/hour'")));
    let mut rig = Rig::new(&format!("{a}{b}"));
    let passes = |rig: &mut Rig| [1, 2].map(|port| rig.passes(&udp(V4).ports(1, port), 5));
    assert_eq!(passes(&mut rig), [3, 3]);
    rig.reload(&format!("{}{b}{a}", rule("new", "ports = [3]; action = 'drop'")));
    assert_eq!(passes(&mut rig), [0, 0]);
    rig.reload(&format!("{a}{}", b.replace("3/hour", "4/hour")));
    assert_eq!(passes(&mut rig), [0, 4]);
    assert_eq!(rig.counted(|rule, _| rule == Some("a")).0, 15);

    rig.reload(&a.replace("'a'", "'c'"));
    assert_eq!(passes(&mut rig), [3, 5]);
    assert_eq!(rig.counted(|_, _| true).0, 40);
}

#[test]
fn a_list_lets_a_dhcp_answer_through_to_the_rules_and_nothing_else() {
    let mut rig =
        Rig::new(&format!("[default]\nrate = '1/min'\nburst = 3\n[deny]\nsources = ['{V4}']"));
    let (answer, other) = (udp(V4).ports(67, 68), udp(V4).ports(68, 68));
    let denied = Outcome::Dropped(Reason::Denied);
    for expected in [Outcome::Passed, Outcome::Passed, Outcome::Passed, OVER_RATE] {
        assert_eq!([&other, &udp(V4)].map(|it| rig.outcome(it)), [denied; 2]);
        assert_eq!(rig.outcome(&answer), expected);
    }
}
