//! Ports, TCP flags and ICMP types.

use core::intrinsics::likely;

use network_types::ip::IpProto;
use ratelimit_common::policy::{Control, Shape, Transport};

use super::cursor::{Cursor, number};

const ICMP: u8 = IpProto::Icmp as u8;
const ICMPV6: u8 = IpProto::Ipv6Icmp as u8;
pub const DHCP_CLIENT: u16 = 68;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Service {
    /// Zero where there is none. For ICMP, `source_port` holds the type and code.
    pub source_port: u16,
    pub port: u16,
    pub transport: Transport,
    pub is_syn_ack: u8,
}

/// As much as all transports with ports have in common, and all that a tiny fragment must hold.
#[repr(C)]
pub struct Ports {
    source: [u8; 2],
    destination: [u8; 2],
}

#[repr(C)]
struct TcpStart {
    ports: Ports,
    _numbers_and_offset: [u8; 9],
    flags: u8,
}

impl Ports {
    #[inline(always)]
    pub fn destination(&self) -> u16 {
        number(&self.destination)
    }

    #[inline(always)]
    fn of(&self, transport: Transport) -> Service {
        Service {
            source_port: number(&self.source),
            port: self.destination(),
            ..Service::portless(transport)
        }
    }
}

impl Service {
    pub const UNKNOWN: Self = Self::portless(Transport::UNKNOWN);

    #[inline(always)]
    pub const fn portless(transport: Transport) -> Self {
        Self { source_port: 0, port: 0, transport, is_syn_ack: 0 }
    }

    /// `holds` tells whether the IP packet goes on for so many bytes.
    #[inline(always)]
    pub fn parse(cursor: Cursor, protocol: u8, holds: impl Fn(u32) -> bool) -> Self {
        let plain = Transport::new(protocol, Shape::Plain);
        if protocol == Transport::TCP {
            if let Some(tcp) = cursor.peek::<TcpStart>()
                && likely(holds(size_of::<TcpStart>() as u32))
            {
                let flags = tcp.flags & (SYN | ACK);
                let shape = if flags == SYN { Shape::Syn } else { Shape::Plain };
                let service = tcp.ports.of(Transport::new(protocol, shape));
                return Self { is_syn_ack: (flags == SYN | ACK).into(), ..service };
            }
        } else if likely(protocol == Transport::UDP) || Transport::has_ports(protocol) {
            if let Some(ports) = cursor.peek::<Ports>()
                && likely(holds(size_of::<Ports>() as u32))
            {
                return ports.of(plain);
            }
        } else if let (ICMP | ICMPV6, Some(kind)) = (protocol, cursor.peek()) {
            return Self { source_port: number::<u16, 2>(kind), ..Self::portless(plain) };
        } else {
            return Self::portless(plain);
        }
        Self::portless(Transport::new(protocol, Shape::Hidden))
    }

    #[inline(always)]
    pub fn is(&self, protocol: u8) -> bool {
        self.transport == Transport::new(protocol, Shape::Plain)
    }

    #[inline(always)]
    pub fn has_form_of_reply(&self, control: &Control) -> bool {
        control.own_ports.get().contains(self.port)
            && (self.is(Transport::TCP) || self.is(Transport::UDP))
    }

    #[inline(always)]
    pub fn is_dhcp_answer(&self) -> bool {
        self.port == DHCP_CLIENT && self.source_port == 67 && self.is(Transport::UDP)
    }

    /// DHCP answers and "packet too big" come from strangers, who are slow to repeat them.
    #[inline(always)]
    pub fn is_urgent(&self) -> bool {
        match (self.source_port, self.port) {
            (67, DHCP_CLIENT) | (547, 546) => self.is(Transport::UDP),
            (0x0304, _) => self.is(ICMP),
            (0x0200, _) => self.is(ICMPV6),
            _ => false,
        }
    }
}
