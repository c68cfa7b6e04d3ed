//! Frames of every shape, each with a name for a failing test to print.

use std::net::IpAddr;

use ratelimit_lab::{Addresses, Family, Framing, Packet, TcpFlags};

use crate::ip;

pub type Named = (String, Vec<u8>);

/// Ethernet frames of at most 1,500 bytes that all count against `source`.
pub fn of(source: IpAddr) -> Vec<Named> {
    let server = Addresses::new(Family::of(source), 0).server;
    let (udp, syn) = (Packet::udp(source, server), Packet::tcp(source, server, TcpFlags::Syn));
    let mut packets = vec![
        ("UDP", udp.clone()),
        ("a full-size packet", udp.clone().size(1500)),
        ("SYN", syn.clone()),
        (
            "an ICMP echo reply",
            Packet::icmp(source, server, if source.is_ipv4() { 0 } else { 129 }, 0),
        ),
        ("an unknown protocol", Packet::other(source, server, 253)),
        ("802.1Q", udp.clone().vlans(&[5])),
        ("a priority tag", udp.clone().vlans(&[0])),
        ("QinQ", syn.clone().vlans(&[5, 6])),
    ];
    if source.is_ipv4() {
        packets.push(("the most options", udp.clone().options(&[1; 40])));
    } else {
        let chain = |len| (0..len).fold(udp.clone(), |packet, _| packet.extension(60, 8));
        let each = syn.clone().extension(0, 8).extension(43, 24).extension(51, 16);
        packets.extend([
            ("extension headers", each.extension(60, 1024)),
            ("an over-long chain", chain(40)),
            ("no next header", Packet::other(source, server, 59)),
        ]);
    }
    let mut frames: Vec<_> =
        packets.iter().map(|(name, it)| (*name, it.frame().unwrap())).collect();
    let fragments = syn.size(200).fragments(Framing::Ethernet, 8).unwrap();
    frames.extend(["a tiny first fragment", "a later fragment"].into_iter().zip(fragments));
    frames.into_iter().map(|(name, frame)| (format!("{name} from {source}"), frame)).collect()
}

/// Frames that no policy may drop.
pub fn exempt() -> Vec<Named> {
    let template = Packet::udp(ip("203.0.113.7"), ip("198.18.0.1")).size(46);
    let mut frames = Vec::new();
    for (name, ether_type) in [("ARP", 0x0806u16), ("LLDP", 0x88cc), ("802.3", 46)] {
        for tags in [&[][..], &[5]] {
            let mut frame = template.clone().vlans(tags).frame().unwrap();
            frame[12 + 4 * tags.len()..][..2].copy_from_slice(&ether_type.to_be_bytes());
            frames.push((format!("{name} with the tags {tags:?}"), frame));
        }
    }
    for source in ["fe80::7", "::", "2001:db8::7"] {
        for kind in 133..=137 {
            let packet = Packet::icmp(ip(source), ip("ff02::1"), kind, 0).hop_limit(255).size(64);
            frames.push((format!("ICMPv6 type {kind} from {source}"), packet.frame().unwrap()));
        }
    }
    frames
}

/// Often a byte that means something in a header: a protocol, a version or an extreme.
pub fn telling_byte(random: &mut fastrand::Rng) -> u8 {
    const TELLING: &[u8] = &[0, 1, 6, 17, 43, 44, 51, 58, 59, 60, 0x40, 0x45, 0x4f, 0x81, 135, 255];
    TELLING.get(random.usize(..2 * TELLING.len())).copied().unwrap_or_else(|| random.u8(..))
}
