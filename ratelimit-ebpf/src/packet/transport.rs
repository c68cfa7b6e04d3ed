//! Ports, TCP flags and ICMP types.

use core::intrinsics::likely;

use network_types::ip::IpProto;
use ratelimit_common::policy::{Shape, Transport};

use super::{
    Packet,
    cursor::{Cursor, number},
};

const ICMP: u8 = IpProto::Icmp as u8;
const ICMPV6: u8 = IpProto::Ipv6Icmp as u8;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

/// As much as all transports with ports have in common, and all that a tiny fragment must hold.
#[repr(C)]
struct Ports {
    source: [u8; 2],
    destination: [u8; 2],
}

#[repr(C)]
struct TcpStart {
    ports: Ports,
    _numbers_and_offset: [u8; 9],
    flags: u8,
}

impl Packet {
    #[inline(always)]
    pub(super) fn parse_transport(&mut self, cursor: Cursor, protocol: u8, room: i64) {
        let mut shape = Shape::Hidden;
        if protocol == Transport::TCP {
            if let Some(tcp) = within::<TcpStart>(cursor, room) {
                self.set_ports(&tcp.ports);
                shape = if tcp.flags & (SYN | ACK) == SYN { Shape::Syn } else { Shape::Plain };
            }
        } else if likely(protocol == Transport::UDP) || Transport::has_ports(protocol) {
            if let Some(ports) = within(cursor, room) {
                self.set_ports(ports);
                shape = Shape::Plain;
            }
        } else {
            if let (ICMP | ICMPV6, Some(kind)) = (protocol, cursor.peek()) {
                self.source_port = number::<u16, 2>(kind);
            }
            shape = Shape::Plain;
        }
        self.transport = Transport::new(protocol, shape);
    }

    /// DHCP answers and "packet too big" come from strangers, and their senders are slow to repeat them.
    #[inline(always)]
    pub fn is_urgent(&self) -> bool {
        let is = |protocol| self.transport == Transport::new(protocol, Shape::Plain);
        match (self.source_port, self.port) {
            (67, 68) | (547, 546) => is(Transport::UDP),
            (0x0304, _) => is(ICMP),
            (0x0200, _) => is(ICMPV6),
            _ => false,
        }
    }

    #[inline(always)]
    fn set_ports(&mut self, ports: &Ports) {
        self.source_port = number(&ports.source);
        self.port = number(&ports.destination);
    }
}

#[inline(always)]
fn within<T: 'static>(cursor: Cursor, room: i64) -> Option<&'static T> {
    if likely(room >= size_of::<T>() as i64) { cursor.peek() } else { None }
}
