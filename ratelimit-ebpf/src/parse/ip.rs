//! The fixed headers of IPv4 and IPv6.

use core::{intrinsics::unlikely, mem::offset_of};

use network_types::ip::{IpProto, Ipv4Hdr, Ipv6Hdr};
use ratelimit_common::{
    address::{Address, Family, Nat64Prefix},
    policy::{Shape, Transport},
};

use super::{Bytes, Fragment, Load, Service, big_endian};

const FRAGMENT_OFFSET: u16 = 0x1fff;
pub const IPV4_IN_IP: u8 = IpProto::Ipv4 as u8;
pub const IPV6_IN_IP: u8 = IpProto::Ipv6 as u8;
pub const GRE: u8 = IpProto::Gre as u8;
const MORE_FRAGMENTS: u16 = 0x2000;
const HOP_BY_HOP: u8 = IpProto::HopOpt as u8;
const ROUTING: u8 = IpProto::Ipv6Route as u8;
const FRAGMENT: u8 = IpProto::Ipv6Frag as u8;
const AUTHENTICATION: u8 = IpProto::Ah as u8;
const OPTIONS: u8 = IpProto::Ipv6Opts as u8;

pub trait IpHeader: Sized + 'static {
    const FAMILY: Family;
    const SOURCE_AT: usize;
    type Octets;

    fn address(octets: &Self::Octets) -> Address;
    fn source(&self) -> Address;
    fn destination(&self) -> Address;
    fn protocol(&self) -> u8;
    /// Of the whole packet.
    fn claimed_len(&self) -> u32;
    /// Whether the transport header follows directly, and the packet is neither neighbour
    /// discovery nor from the well-known NAT64 prefix.
    fn is_plain(&self) -> bool;
    /// As far as this header alone says.
    fn fragment(&self) -> Fragment;
    /// Whether it is the first or a later one.
    fn is_fragment(&self) -> bool;
    /// Merged segments of more than 64 KiB claim no length.
    fn claims_no_len(&self) -> bool;

    #[inline(always)]
    fn is_later_fragment(&self) -> bool {
        self.fragment().is_later()
    }

    /// The service whose header is `offset` bytes into `packet`, which starts with this header.
    #[inline(always)]
    fn service(&self, packet: impl Bytes, offset: u32, protocol: u8) -> Service {
        if unlikely(self.is_later_fragment()) {
            return Service::portless(Transport::new(protocol, Shape::LaterFragment));
        }
        // Bytes beyond the claimed length are padding. The kernel ignores ports that are there.
        Service::parse(packet, offset, protocol, |needed| {
            offset + needed <= self.claimed_len() || self.claims_no_len()
        })
    }
}

impl IpHeader for Ipv4Hdr {
    const FAMILY: Family = Family::IPV4;
    const SOURCE_AT: usize = offset_of!(Self, src_addr);
    type Octets = [u8; 4];

    #[inline(always)]
    fn address(octets: &[u8; 4]) -> Address {
        Address::ipv4(big_endian!(u32, octets))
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
        big_endian!(u16, &self.tot_len).into()
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.vihl == 0x45
    }

    #[inline(always)]
    fn fragment(&self) -> Fragment {
        let (field, identification) =
            (big_endian!(u16, &self.frags), u16::from_be_bytes(self.id).into());
        Fragment {
            identification,
            offset: field & FRAGMENT_OFFSET,
            has_more: field & MORE_FRAGMENTS,
        }
    }

    #[inline(always)]
    fn is_fragment(&self) -> bool {
        big_endian!(u16, &self.frags) & (FRAGMENT_OFFSET | MORE_FRAGMENTS) != 0
    }

    #[inline(always)]
    fn claims_no_len(&self) -> bool {
        self.claimed_len() == 0
    }
}

impl IpHeader for Ipv6Hdr {
    const FAMILY: Family = Family::IPV6;
    const SOURCE_AT: usize = offset_of!(Self, src_addr);
    type Octets = [u8; 16];

    #[inline(always)]
    fn address(octets: &[u8; 16]) -> Address {
        let [high, low]: &[[u8; 8]; 2] = bytemuck::cast_ref(octets);
        Address { high: big_endian!(u64, high), low: big_endian!(u64, low) }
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
        u32::from(big_endian!(u16, &self.payload_len)) + Self::LEN as u32
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        let is_usual = matches!(self.next_hdr, Transport::UDP | Transport::TCP)
            || (self.next_hdr == IpProto::Ipv6Icmp as u8 && self.hop_limit != 255);
        // No ordinary address starts with the zero byte that this prefix starts with.
        const { assert!(Nat64Prefix::WELL_KNOWN.network().high >> 56 == 0) };
        is_usual && self.src_addr[0] != 0
    }

    #[inline(always)]
    fn fragment(&self) -> Fragment {
        Fragment::NONE
    }

    #[inline(always)]
    fn is_fragment(&self) -> bool {
        false
    }

    #[inline(always)]
    fn claims_no_len(&self) -> bool {
        self.claimed_len() == Self::LEN as u32
    }
}

#[inline(always)]
pub fn is_extension_header(protocol: u8) -> bool {
    matches!(protocol, HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | OPTIONS)
}

/// The start of one of IPv6's.
#[derive(Clone, Copy)]
pub struct ExtensionHeader {
    kind: u8,
    bytes: [u8; 8],
}

impl ExtensionHeader {
    #[inline(always)]
    pub fn load(packet: impl Load, offset: u32, kind: u8) -> Option<Self> {
        Some(Self { kind, bytes: packet.load(offset)? })
    }

    #[inline(always)]
    pub fn next(self) -> u8 {
        self.bytes[0]
    }

    #[inline(always)]
    pub fn len(self) -> u32 {
        match (self.kind, u32::from(self.bytes[1])) {
            (FRAGMENT, _) => 8,
            (AUTHENTICATION, units) => (units + 2) * 4,
            (_, units) => (units + 1) * 8,
        }
    }

    #[inline(always)]
    pub fn fragment(self) -> Option<Fragment> {
        let [_, _, high, low, identification @ ..] = self.bytes;
        let (field, identification) =
            (u16::from_be_bytes([high, low]), u32::from_be_bytes(identification));
        (self.kind == FRAGMENT).then_some(Fragment {
            identification,
            offset: field >> 3,
            has_more: field & 1,
        })
    }

    #[inline(always)]
    pub fn is_later_fragment(self) -> bool {
        self.fragment().is_some_and(Fragment::is_later)
    }
}
