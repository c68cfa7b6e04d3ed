//! One budget over interfaces of every kind.

use ratelimit_tests::{Counters, Flood, Framing, Receiver, Testbed, eventually, ip, tunnel};

#[test]
fn a_source_has_one_budget_over_veth_tap_and_tun() {
    let bed = Testbed::new();
    let tap = tunnel(&bed.server, "tap0", Framing::Ethernet, 1).unwrap();
    let tun = tunnel(&bed.server, "tun0", Framing::Ip, 2).unwrap();
    let _daemon = bed.start("tap0 tun0 --rate 1/hour --burst 20");
    let interfaces = [
        ("eth0", Framing::Ethernet, bed.wire.sender().unwrap(), [8, 0]),
        ("tap0", Framing::Ethernet, tap, [8, 0]),
        ("tun0", Framing::Ip, tun, [4, 0]),
    ];
    let mut sent = 0;
    for source in ["203.0.113.7", "2001:db8::7"] {
        for round in 0..2 {
            for (name, framing, sender, expected) in &interfaces {
                let receiver = Receiver::open(&bed.server, name, *framing).unwrap();
                sent += sender.flood(&bed.udp(source).size(100), Flood::of(8)).unwrap().packets;
                eventually("the packets to be counted", || bed.counters().total() == sent);
                assert_eq!(receiver.take().unwrap().of(ip(source)), expected[round], "{name}");
            }
        }
    }
    let stats = bed.json("stats");
    let tun = &stats["interfaces"][2];
    assert_eq!((&tun["name"], &tun["passed"]["bytes"]), (&"tun0".into(), &800.into()));
    assert_eq!(
        Counters::from_stats(tun).unwrap(),
        Counters { passed: 8, dropped: 24, would_drop: 0 }
    );
}
