//! Ports, TCP flags and ICMP types.

use core::intrinsics::likely;

use network_types::ip::IpProto;
use ratelimit_common::policy::{Shape, Transport};

use super::Bytes;

const ICMP: u8 = IpProto::Icmp as u8;
const ICMPV6: u8 = IpProto::Ipv6Icmp as u8;
const PORTS_LEN: u32 = 4;
/// The data offset, and then the flags.
const TCP_FLAGS_AT: u32 = 12;
const SYN: u16 = 0x02;
const ACK: u16 = 0x10;

/// Its fields are wide, or the compiler would spend instructions on packing them into one register.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Service {
    /// Zero where there are no ports.
    pub source_port: u32,
    pub port: u32,
    pub transport: Transport,
    pub is_syn_ack: u32,
    /// ICMP's "fragmentation needed", or ICMPv6's "packet too big".
    pub is_too_big: u32,
}

impl Service {
    pub const UNKNOWN: Self = Self::portless(Transport::UNKNOWN);
    pub const DHCP_CLIENT_PORT: u16 = 68;
    pub const SYN_ACK: u16 = SYN | ACK;

    #[inline(always)]
    pub const fn portless(transport: Transport) -> Self {
        Self { source_port: 0, port: 0, transport, is_syn_ack: 0, is_too_big: 0 }
    }

    /// SYN and ACK, of the TCP header at `offset`.
    #[inline(always)]
    pub fn tcp_flags(packet: impl Bytes, offset: u32) -> Option<u16> {
        Some(packet.u16_at(offset + TCP_FLAGS_AT)? & Self::SYN_ACK)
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
            if let Some(flags) = Self::tcp_flags(packet, offset)
                && let Some((source_port, port)) = ports()
                && likely(holds(TCP_FLAGS_AT + 2))
            {
                let shape = if flags == SYN { Shape::Syn } else { Shape::Plain };
                let (transport, is_syn_ack) =
                    (Transport::new(protocol, shape), flags == Self::SYN_ACK);
                return Self {
                    source_port,
                    port,
                    transport,
                    is_syn_ack: is_syn_ack.into(),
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
            let too_big = if protocol == ICMP { 0x0304 } else { 0x0200 };
            return Self { is_too_big: (packet.u16_at(offset) == Some(too_big)).into(), ..plain };
        } else {
            return plain;
        }
        Self::portless(Transport::new(protocol, Shape::Hidden))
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
        self.is_too_big != 0 || self.is_dhcp_answer() || is_dhcpv6_answer
    }
}
