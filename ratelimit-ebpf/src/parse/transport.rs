//! Ports, TCP flags and ICMP types.

use core::intrinsics::likely;

use network_types::ip::IpProto;
use ratelimit_common::{
    flow::Connection,
    policy::{Shape, Transport},
};

use super::Bytes;

pub const ICMP: u8 = IpProto::Icmp as u8;
pub const ICMPV6: u8 = IpProto::Ipv6Icmp as u8;
pub const ICMP_HEADER_LEN: u32 = 8;
const PORTS_LEN: u32 = 4;
/// The data offset, and then the flags.
const TCP_FLAGS_AT: u32 = 12;
pub const TCP_ACKNOWLEDGED_AT: u32 = 8;
pub const ECHO_IDENTIFIER_AT: u32 = 4;
pub const UDP_LENGTH_AT: u32 = 4;
const SYN: u16 = 0x02;
const ACK: u16 = 0x10;

/// What an ICMP or ICMPv6 message is, as far as it matters here.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Icmp(u32);

impl Icmp {
    /// Also for other protocols.
    pub const OTHER: Self = Self(0);
    pub const ECHO_REQUEST: Self = Self(1);
    pub const ECHO_REPLY: Self = Self(2);
    /// It quotes a packet.
    const ERROR: Self = Self(3);
    /// The error "fragmentation needed", or "packet too big".
    const TOO_BIG: Self = Self(4);

    #[inline(always)]
    pub fn of(protocol: u8, type_and_code: u16) -> Self {
        match (protocol, type_and_code >> 8) {
            (ICMP, 8) | (ICMPV6, 128) => Self::ECHO_REQUEST,
            (ICMP, 0) | (ICMPV6, 129) => Self::ECHO_REPLY,
            (ICMP, _) if type_and_code == 0x0304 => Self::TOO_BIG,
            (ICMPV6, 2) => Self::TOO_BIG,
            (ICMP, 3 | 11 | 12) | (ICMPV6, 1 | 3 | 4) => Self::ERROR,
            _ => Self::OTHER,
        }
    }

    #[inline(always)]
    pub fn is_error(self) -> bool {
        self.0 >= Self::ERROR.0
    }
}

/// Its fields are wide, or the compiler would spend instructions on packing them into one register.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Service {
    /// Zero where there are no ports.
    pub source_port: u32,
    pub port: u32,
    pub transport: Transport,
    pub icmp: Icmp,
}

impl Service {
    pub const UNKNOWN: Self = Self::portless(Transport::UNKNOWN);
    pub const DHCP_CLIENT_PORT: u16 = 68;

    #[inline(always)]
    pub const fn portless(transport: Transport) -> Self {
        Self { source_port: 0, port: 0, transport, icmp: Icmp::OTHER }
    }

    /// `holds` tells whether the IP packet goes on for so many bytes after `offset`.
    #[inline(always)]
    pub fn parse(
        packet: impl Bytes,
        offset: u32,
        protocol: u8,
        holds: impl Fn(u32) -> bool,
    ) -> Self {
        let plain = Self::portless(Transport::new(protocol, Shape::Plain));
        let ports =
            || packet.u16_pair_at(offset).map(|(from, to)| (u32::from(from), u32::from(to)));
        if protocol == Transport::TCP {
            if let Some(flags) = packet.u16_at(offset + TCP_FLAGS_AT)
                && let Some((source_port, port)) = ports()
                && likely(holds(TCP_FLAGS_AT + 2))
            {
                let shape = if flags & (SYN | ACK) == SYN { Shape::Syn } else { Shape::Plain };
                return Self {
                    source_port,
                    port,
                    transport: Transport::new(protocol, shape),
                    ..plain
                };
            }
        } else if likely(protocol == Transport::UDP) || Transport::has_ports(protocol) {
            if let Some((source_port, port)) = ports()
                && likely(holds(PORTS_LEN))
            {
                return Self { source_port, port, ..plain };
            }
        } else if let ICMP | ICMPV6 = protocol {
            let icmp = packet.u16_at(offset).map_or(Icmp::OTHER, |it| Icmp::of(protocol, it));
            return Self { icmp, ..plain };
        } else {
            return plain;
        }
        Self::portless(Transport::new(protocol, Shape::Hidden))
    }

    /// As the rules see it.
    #[inline(always)]
    pub fn transport_in(&self, connection: Connection) -> Transport {
        match connection != Connection::NONE && self.is(Transport::TCP) {
            true => Transport::new(Transport::TCP, Shape::Established),
            false => self.transport,
        }
    }

    #[inline(always)]
    pub fn is(&self, protocol: u8) -> bool {
        self.transport == Transport::new(protocol, Shape::Plain)
    }

    #[inline(always)]
    pub fn is_dhcp_answer(&self) -> bool {
        self.port == Self::DHCP_CLIENT_PORT.into()
            && self.source_port == 67
            && self.is(Transport::UDP)
    }

    /// DHCP answers and "packet too big" come from new sources, which are slow to repeat them.
    #[inline(always)]
    pub fn is_urgent(&self) -> bool {
        let is_dhcpv6_answer =
            (self.source_port, self.port) == (547, 546) && self.is(Transport::UDP);
        self.icmp == Icmp::TOO_BIG || self.is_dhcp_answer() || is_dhcpv6_answer
    }
}
