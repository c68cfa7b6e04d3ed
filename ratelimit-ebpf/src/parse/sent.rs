//! A packet that the host has sent: as it leaves, or as an ICMP error quotes it.

use core::mem::{MaybeUninit, offset_of};

use network_types::ip::{Ipv4Hdr, Ipv6Hdr};
use ratelimit_common::{
    address::Family,
    flow::{Flow, Segment},
    opaque::opaque,
    policy::Transport,
};

use super::{
    Aligned, IpHeader, Load, big_endian,
    ip::{ExtensionHeader, is_extension_header},
    transport::{ICMP, ICMP_HEADER_LEN, ICMPV6, Icmp},
};

/// A host adds at most a hop-by-hop header for a long segment, a routing header and a fragment header.
const MAX_EXTENSION_HEADERS: usize = 3;

pub struct Sent {
    pub flow: Flow,
    transport_at: u32,
    /// Of the whole packet. Zero if it is too long to say.
    claimed_len: u32,
}

/// An IP header and what follows it, which is all that an ICMP error must quote.
#[repr(C)]
struct Start<Ip> {
    ip: Ip,
    transport: [u8; 8],
}

/// If the packet is that ICMP error, where the packet that it quotes starts.
#[inline(always)]
pub fn port_unreachable(packet: impl Load, family: Family) -> Option<u32> {
    let (protocol_at, len, expected) = match family {
        Family::IPV4 => (offset_of!(Ipv4Hdr, proto), Ipv4Hdr::LEN as u32, (ICMP, 0x0303)),
        _ => (offset_of!(Ipv6Hdr, next_hdr), Ipv6Hdr::LEN as u32, (ICMPV6, 0x0104)),
    };
    let found = (packet.load::<u8>(protocol_at as u32)?, u16::from_be(packet.load(len)?));
    (found == expected).then_some(len + ICMP_HEADER_LEN)
}

impl Sent {
    /// `None` unless it is TCP, UDP or an echo request, and has its transport header.
    #[inline(always)]
    pub fn parse(packet: impl Load, family: Family) -> Option<Self> {
        if family == Family::IPV4 {
            let mut place = Aligned(MaybeUninit::uninit());
            let start: &Start<Ipv4Hdr> = packet.load_into(0, &mut place.0)?;
            (!start.ip.is_later_fragment()).then_some(())?;
            Self::new(packet, start, start.ip.proto, start.ip.ihl().into())
        } else {
            let mut place = Aligned(MaybeUninit::uninit());
            let start: &Start<Ipv6Hdr> = packet.load_into(0, &mut place.0)?;
            let (mut next, mut offset) = (start.ip.next_hdr, Ipv6Hdr::LEN as u32);
            for _ in 0..MAX_EXTENSION_HEADERS {
                if is_extension_header(next) {
                    let header = ExtensionHeader::load(packet, offset, next)
                        .filter(|it| !it.is_later_fragment())?;
                    (next, offset) = (header.next(), opaque((offset + header.len()).into()) as u32);
                }
            }
            Self::new(packet, start, next, offset)
        }
    }

    #[inline(always)]
    fn new<Ip: IpHeader>(
        packet: impl Load,
        start: &Start<Ip>,
        protocol: u8,
        transport_at: u32,
    ) -> Option<Self> {
        let header = match transport_at as usize == size_of::<Ip>() {
            true => start.transport,
            false => packet.load(transport_at)?,
        };
        let [first, second, third, _]: [u16; 4] =
            bytemuck::cast::<_, [u16; 4]>(header).map(u16::from_be);
        let (local_port, remote_port) = match protocol {
            Transport::TCP | Transport::UDP => (first, second),
            _ if Icmp::of(protocol, first) == Icmp::ECHO_REQUEST => (third, 0),
            _ => return None,
        };
        let (local, remote) = (start.ip.source(), start.ip.destination());
        Some(Self {
            flow: Flow { local, remote, local_port, remote_port, protocol: protocol.into() },
            transport_at,
            claimed_len: if start.ip.claims_no_len() { 0 } else { start.ip.claimed_len() },
        })
    }

    #[inline(always)]
    pub fn segment(&self, packet: impl Load) -> Option<Segment> {
        let mut place = Aligned(MaybeUninit::uninit());
        let [sequence, _, [words, flags, ..]]: &[[u8; 4]; 3] =
            packet.load_into(self.transport_at + 4, &mut place.0)?;
        let has_payload = self.claimed_len != self.transport_at + u32::from(words >> 4) * 4;
        Some(Segment::new(*flags, big_endian!(u32, sequence), has_payload))
    }
}
