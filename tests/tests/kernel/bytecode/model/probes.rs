//! Packets, with what the model needs to know about them.

use std::net::IpAddr;

use fastrand::Rng;
use ratelimit_tests::{Framing, Packet, TcpFlags, ip};

use super::pick;
use crate::bytecode::rig::GATEWAYS;

/// Close enough to share networks. `cb00:7107::` starts with the bits of 203.0.113.7.
pub const SOURCES: &[&str] = &[
    "203.0.113.7",
    "203.0.113.6",
    "203.0.113.130",
    "203.0.112.7",
    GATEWAYS[0],
    "cb00:7107::",
    "2001:db8:0:1::2",
    "2001:db8:0:1::3",
    "2001:db8:0:1:8000::2",
    "2001:db8::2",
    GATEWAYS[1],
    "fe80::2",
    "fe80::3",
];
pub const DESTINATIONS: &[&str] = &["198.18.0.1", "198.18.0.2", "2001:2::1", "2001:2::2"];
const PORTS: &[u16] = &[0, 53, 54, 443, 40_000, 40_001];
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Ports {
        source: u16,
        destination: u16,
        syn: bool,
    },
    /// The protocol has none.
    NoPorts,
    LaterFragment,
    Hidden,
}

#[derive(Debug)]
pub struct Probe {
    pub source: IpAddr,
    pub destination: IpAddr,
    /// `None` behind an over-long chain of headers.
    pub protocol: Option<u8>,
    pub header: Header,
    /// The packets and bytes that it takes from a limit.
    pub charge: (u64, u64),
    pub frame: Vec<u8>,
}

impl Probe {
    pub fn random(random: &mut Rng) -> Self {
        let source = ip(pick(random, SOURCES));
        let v6 = source.is_ipv6();
        let destination = ip(DESTINATIONS[2 * usize::from(v6) + random.usize(..2)]);
        let (from, to) = (pick(random, PORTS), pick(random, PORTS));
        let ports = |syn| Header::Ports { source: from, destination: to, syn };
        let (udp, tcp) =
            (Packet::udp(source, destination), |it| Packet::tcp(source, destination, it));
        // The step to cut the packet in, and which fragment to take.
        let (packet, protocol, header, piece) = match random.u8(..14) {
            0 => (tcp(TcpFlags::Syn), Some(TCP), Header::Hidden, Some((8, 0))),
            1 => (udp, Some(UDP), Header::LaterFragment, Some((48, 1))),
            2 => (tcp(TcpFlags::Syn), Some(TCP), Header::LaterFragment, Some((48, 1))),
            3 => (udp, Some(UDP), ports(false), Some((48, 0))),
            4 if v6 => ((0..10).fold(udp, |it, _| it.extension(60, 8)), None, Header::Hidden, None),
            5 => {
                let protocol = if v6 { 58 } else { 1 };
                (Packet::icmp(source, destination, 8, 0), Some(protocol), Header::NoPorts, None)
            }
            6 => (Packet::other(source, destination, 47), Some(47), Header::NoPorts, None),
            7 | 8 => (tcp(TcpFlags::Syn), Some(TCP), ports(true), None),
            9 | 10 => (tcp(TcpFlags::Ack), Some(TCP), ports(false), None),
            _ => (udp, Some(UDP), ports(false), None),
        };
        let tags = pick(random, &[0, 0, 1, 2]);
        let packet = packet.ports(from, to).vlans(&[7, 8][..tags]);
        let packet = if random.bool() { packet.options(&[1; 8]).extension(60, 16) } else { packet };
        let packet = packet.size(pick(random, &[200, 201, 500, 1200]));
        // A later fragment is of a datagram whose first is never seen.
        let packet = packet.identification((header == Header::LaterFragment).into());
        let ip_len = |frame: &Vec<u8>| (frame.len() - 14 - 4 * tags) as u64;
        let mut frames = match piece {
            Some((step, index)) => {
                packet.fragments(Framing::Ethernet, step).unwrap().split_off(index)
            }
            None => vec![packet.frame().unwrap()],
        };
        if !matches!(header, Header::Ports { .. }) {
            frames.truncate(1);
        }
        let charge = (frames.len() as u64, frames.iter().map(ip_len).sum());
        Self { source, destination, protocol, header, charge, frame: frames.remove(0) }
    }
}
