//! IPv4 and IPv6. Once the source is read, nothing that is wrong with a packet exempts it.

use core::{intrinsics::unlikely, mem::offset_of};

use network_types::ip::{IpProto, Ipv4Hdr, Ipv6Hdr};
use ratelimit_common::{
    address::{Address, Family},
    policy::{Shape, Transport},
};

use super::{
    Packet, Parsed, Service,
    cursor::{Cursor, number},
};

/// RFC 8200 allows no more than six in a well-formed packet.
const MAX_EXTENSION_HEADERS: usize = 8;
const FRAGMENT_OFFSET: u16 = 0x1fff;
const HOP_BY_HOP: u8 = IpProto::HopOpt as u8;
const ROUTING: u8 = IpProto::Ipv6Route as u8;
const FRAGMENT: u8 = IpProto::Ipv6Frag as u8;
const AUTHENTICATION: u8 = IpProto::Ah as u8;
const OPTIONS: u8 = IpProto::Ipv6Opts as u8;

pub trait IpHeader: Sized + 'static {
    const FAMILY: Family;
    const SOURCE_AT: usize;
    type Octets: 'static;

    fn address(octets: &Self::Octets) -> Address;
    fn source(&self) -> Address;
    fn destination(&self) -> Address;
    fn protocol(&self) -> u8;
    /// Of the whole packet.
    fn claimed_len(&self) -> u32;
    /// Whether the packet is surely not exempt, and what it carries follows the fixed header.
    fn is_plain(&self) -> bool;
    /// Whether this header alone says so.
    fn is_later_fragment(&self) -> bool;
    /// Merged segments of more than 64 KiB claim no length.
    fn claims_nothing(&self) -> bool;
    /// `None` for a packet that is exempt. The cursor is at this header.
    fn find_service(&self, cursor: Cursor) -> Option<Service>;

    /// The service whose header is `offset` bytes after the cursor, which is at this header.
    #[inline(always)]
    fn service(&self, cursor: Cursor, offset: u32, protocol: u8) -> Service {
        if unlikely(self.is_later_fragment()) {
            return Service::portless(Transport::new(protocol, Shape::LaterFragment));
        }
        // Bytes beyond the claimed length are padding, and ports found there are a decoy.
        Service::parse(cursor.skipping(offset as usize), protocol, |needed| {
            offset + needed <= self.claimed_len() || self.claims_nothing()
        })
    }
}

impl IpHeader for Ipv4Hdr {
    const FAMILY: Family = Family::IPV4;
    const SOURCE_AT: usize = offset_of!(Self, src_addr);
    type Octets = [u8; 4];

    #[inline(always)]
    fn address(octets: &[u8; 4]) -> Address {
        Address::ipv4(number(octets))
    }

    #[inline(always)]
    fn source(&self) -> Address {
        Self::address(&self.src_addr)
    }

    #[inline(always)]
    fn destination(&self) -> Address {
        Self::address(&self.dst_addr)
    }

    #[inline(always)]
    fn protocol(&self) -> u8 {
        self.proto
    }

    #[inline(always)]
    fn claimed_len(&self) -> u32 {
        number::<u16, _>(&self.tot_len).into()
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.vihl == 0x45
    }

    #[inline(always)]
    fn is_later_fragment(&self) -> bool {
        number::<u16, _>(&self.frags) & FRAGMENT_OFFSET != 0
    }

    #[inline(always)]
    fn claims_nothing(&self) -> bool {
        self.claimed_len() == 0
    }

    #[inline(always)]
    fn find_service(&self, cursor: Cursor) -> Option<Service> {
        if usize::from(self.ihl()) < Self::LEN {
            return Some(Service::UNKNOWN);
        }
        Some(self.service(cursor, self.ihl().into(), self.proto))
    }
}

impl IpHeader for Ipv6Hdr {
    const FAMILY: Family = Family::IPV6;
    const SOURCE_AT: usize = offset_of!(Self, src_addr);
    type Octets = [u8; 16];

    #[inline(always)]
    fn address(octets: &[u8; 16]) -> Address {
        let [high, low]: &[[u8; 8]; 2] = bytemuck::cast_ref(octets);
        Address { high: number(high), low: number(low) }
    }

    #[inline(always)]
    fn source(&self) -> Address {
        Self::address(&self.src_addr)
    }

    #[inline(always)]
    fn destination(&self) -> Address {
        Self::address(&self.dst_addr)
    }

    #[inline(always)]
    fn protocol(&self) -> u8 {
        self.next_hdr
    }

    #[inline(always)]
    fn claimed_len(&self) -> u32 {
        u32::from(number::<u16, _>(&self.payload_len)) + Self::LEN as u32
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        matches!(self.next_hdr, Transport::UDP | Transport::TCP)
    }

    #[inline(always)]
    fn is_later_fragment(&self) -> bool {
        false
    }

    #[inline(always)]
    fn claims_nothing(&self) -> bool {
        self.claimed_len() == Self::LEN as u32
    }

    #[inline(always)]
    fn find_service(&self, cursor: Cursor) -> Option<Service> {
        let (mut next, mut offset) = (self.next_hdr, Self::LEN as u32);
        let peek = |offset| cursor.skipping(offset as usize).peek::<[u8; 8]>();
        // RFC 4861: no router can have forwarded a packet whose hop limit is still 255.
        if next == IpProto::Ipv6Icmp as u8
            && self.hop_limit == 255
            && matches!(peek(offset), Some([133..=137, 0, ..]))
        {
            return None;
        }
        for _ in 0..MAX_EXTENSION_HEADERS + 1 {
            if !matches!(next, HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | OPTIONS) {
                return Some(self.service(cursor, offset, next));
            }
            let Some(&[following, units, high, low, ..]) = peek(offset) else { break };
            offset += match next {
                FRAGMENT if u16::from_be_bytes([high, low]) >> 3 != 0 => {
                    return Some(Service::portless(Transport::new(
                        following,
                        Shape::LaterFragment,
                    )));
                }
                FRAGMENT => 8,
                AUTHENTICATION => (u32::from(units) + 2) * 4,
                _ => (u32::from(units) + 1) * 8,
            };
            next = following;
        }
        Some(Service::UNKNOWN)
    }
}

impl Packet {
    /// Also returns the length that the header claims.
    #[inline(always)]
    pub(super) fn parse_ip<Ip: IpHeader>(&mut self, cursor: Cursor) -> (Parsed, u32) {
        self.family = Ip::FAMILY;
        let Some(header) = cursor.peek::<Ip>() else {
            let Some(source) = cursor.skipping(Ip::SOURCE_AT).peek() else {
                return (Parsed::Exempt, 0);
            };
            (self.source, self.service) = (Ip::address(source), Service::UNKNOWN);
            self.destination = self.source;
            return (Parsed::Ip, 0);
        };
        (self.source, self.destination) = (header.source(), header.destination());
        let Some(service) = header.find_service(cursor) else {
            return (Parsed::Exempt, header.claimed_len());
        };
        self.service = service;
        (Parsed::Ip, header.claimed_len())
    }
}
