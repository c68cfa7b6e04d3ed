//! What keeps a host on the network gets in even when a flood has spent both budgets.

use ratelimit_tests::{Packet, Sources, Testbed, Verdict, ip};

const BUDGET: usize = 20;

/// How many of `count` strangers get `packet` in, if each sends it `times` times.
fn admitted(
    bed: &Testbed,
    seed: u8,
    count: usize,
    times: usize,
    packet: impl Fn(&str) -> Packet,
) -> usize {
    let source = |index| Sources::Random { seed, times: 1 }.nth(ip("192.0.2.1"), index as u64);
    let frames = |index| vec![packet(&source(index).to_string()).frame().unwrap(); times];
    let verdicts = bed.verdicts(&(0..count).flat_map(frames).collect::<Vec<_>>());
    verdicts.chunks(times).filter(|of_one| of_one.contains(&Verdict::Pass)).count()
}

#[test]
fn dhcp_answers_and_packet_too_big_outlast_a_flood_within_its_bound() {
    let bed = Testbed::new();
    let _daemon =
        bed.start_with_config(&format!("new_sources = '{BUDGET}/30d'\ndefault.rate = 100"));
    let mut sources = admitted(&bed, 0, 5 * BUDGET, 2, |source| bed.udp(source));

    let icmp =
        |source, kind, code| Packet::icmp(ip(source), bed.server_address(ip(source)), kind, code);
    for urgent in [
        bed.udp("192.0.2.1").ports(67, 68),
        bed.udp("2001:db8:1::1").ports(547, 546),
        icmp("192.0.2.2", 3, 4),
        icmp("2001:db8:2::1", 2, 0),
    ] {
        assert_eq!(bed.passes(&urgent, 1), 1, "{urgent:?}");
        sources += 1;
    }
    sources += admitted(&bed, 1, 5 * BUDGET, 1, |source| bed.udp(source).ports(67, 68));
    assert!(sources <= 2 * BUDGET, "{sources} got in");
}
