//! A hundred clients behind one tunnel, as a scrubbing provider delivers them.

use std::net::IpAddr;

use ratelimit_tests::{
    Family, Framing, Packet, Receiver, Sources, Testbed, doctor, eventually, ip,
};

use super::{LIMIT, SOURCES};

const CLIENTS: u32 = 100;
/// Two more than each client's burst.
const PACKETS_EACH: u64 = 7;

/// A type of tunnel, the family of its ends, and the family of its clients.
type Kind = (&'static str, Family, Family);

const KINDS: [Kind; 6] = [
    ("gre", Family::V4, Family::V4),
    ("gre", Family::V4, Family::V6),
    ("ipip", Family::V4, Family::V4),
    ("sit", Family::V4, Family::V6),
    ("ip6tnl mode any", Family::V6, Family::V4),
    ("ip6gre", Family::V6, Family::V6),
];

/// Makes `tunnel0`, to the testbed's client.
fn add(bed: &Testbed, (kind, outer, _): Kind) {
    // Or it would send router solicitations, whose answers would be counted.
    bed.server.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1").unwrap();
    let ends = bed.wire.addresses(outer);
    let (local, remote) = (ends.server, ends.client);
    let add = format!("link add tunnel0 type {kind} local {local} remote {remote}");
    bed.server.ip(&format!("{add}\nlink set tunnel0 up")).unwrap();
}

fn wrapped(bed: &Testbed, (kind, outer, inner): Kind, client: IpAddr) -> Vec<u8> {
    let (protocol, header): (u8, &[u8]) = match (kind.ends_with("gre"), inner) {
        (true, Family::V4) => (47, &[0, 0, 0x08, 0x00]),
        (true, Family::V6) => (47, &[0, 0, 0x86, 0xdd]),
        (false, Family::V4) => (4, &[]),
        (false, Family::V6) => (41, &[]),
    };
    // For an address that the server does not have, so that it sends no answer.
    let nobody = ip(if inner == Family::V4 { "198.18.0.99" } else { "2001:2::99" });
    let packet = Packet::udp(client, nobody).bytes(Framing::Ip).unwrap();
    let ends = bed.wire.addresses(outer);
    let outer = Packet::other(ends.client, ends.server, protocol);
    outer.payload(&[header, &packet].concat()).frame().unwrap()
}

/// Each `round` has other clients. Exactly the burst of each must come out of the tunnel.
#[track_caller]
fn each_client_has_its_own_limit(bed: &Testbed, kind: Kind, round: usize) {
    let first = ip(SOURCES[usize::from(kind.2 == Family::V6)]);
    let numbers = (round as u32 * CLIENTS..).take(CLIENTS as usize);
    let clients: Vec<_> =
        numbers.map(|it| Sources::Cycle(u32::MAX).nth(first, it.into())).collect();
    let receiver = Receiver::open(&bed.server, "tunnel0", Framing::Ip).unwrap();
    let frames: Vec<_> = clients.iter().map(|&client| wrapped(bed, kind, client)).collect();
    let before = bed.counters();
    for _ in 0..PACKETS_EACH {
        bed.send(&frames);
    }
    let counted = bed.counters().since(before);
    assert_eq!((counted.passed, counted.dropped), (500, 200), "{kind:?}");
    let delivered = receiver.take().unwrap();
    assert!(clients.iter().all(|&client| delivered.of(client) == 5), "{kind:?}: {delivered:?}");
}

#[test]
fn with_the_filter_on_the_tunnels_device() {
    let bed = Testbed::new();
    add(&bed, KINDS[0]);
    let _daemon = bed.limiter().start(&format!("tunnel0 {LIMIT}")).unwrap();
    assert!(doctor::examine(&bed.server, "tunnel0").iter().all(|it| it["check"] == "driver"));
    for (round, kind) in KINDS.into_iter().enumerate() {
        bed.server.ip("link delete tunnel0").unwrap();
        add(&bed, kind);
        eventually("the filter to be attached", || bed.run("status").code == 0);
        each_client_has_its_own_limit(&bed, kind, round);
    }
}

#[test]
fn with_the_filter_on_the_card_as_tunnels_come_and_go() {
    let bed = Testbed::new();
    let _daemon = bed.start(LIMIT);
    for (round, kind) in KINDS.into_iter().enumerate() {
        // A denied client tells whether the filter looks inside the peer's packets.
        let denied = if kind.2 == Family::V4 { "192.0.2.1" } else { "2001:db8:ffff::1" };
        bed.ok(&format!("deny {denied}"));
        let looks_inside = || {
            let denials = || bed.json("stats")["reasons"]["denied"]["packets"].as_u64();
            let before = denials();
            bed.send(&[wrapped(&bed, kind, ip(denied))]);
            denials() != before
        };
        add(&bed, kind);
        eventually("the daemon to learn of the tunnel", looks_inside);
        each_client_has_its_own_limit(&bed, kind, round);
        bed.server.ip("link delete tunnel0").unwrap();
        eventually("the daemon to forget the tunnel", || !looks_inside());
    }
}

#[test]
fn with_both_named_each_packet_is_counted_once() {
    let bed = Testbed::new();
    add(&bed, KINDS[0]);
    let _daemon = bed.start(&format!("tunnel0 {LIMIT}"));
    each_client_has_its_own_limit(&bed, KINDS[0], 0);
    assert!(bed.ok("status").contains("tunnel0: attached in native mode, through eth0"));
}

#[test]
fn a_gre_device_with_many_peers_is_refused() {
    let bed = Testbed::new();
    bed.server.ip("link add tunnel0 type gre local 198.18.0.1 key 1").unwrap();
    bed.run("run tunnel0").assert_fails(1, &["tunnel0", "a single remote address"]);
}
