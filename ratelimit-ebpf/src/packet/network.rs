//! IPv4 and IPv6. Once the source is read, nothing that is wrong with a packet exempts it.

use core::{intrinsics::unlikely, mem::offset_of};

use network_types::ip::{IpProto, Ipv4Hdr, Ipv6Hdr};
use ratelimit_common::{
    address::{Address, Family},
    policy::{Shape, Transport},
};

use super::{
    Packet, Parsed,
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

const UNUSUAL: (Parsed, u32) = (Parsed::Unusual, 0);

/// Each returns, beside the result, the length that the header claims.
impl Packet {
    #[inline(always)]
    pub(super) fn parse_ipv4<const QUICK: bool>(&mut self, mut cursor: Cursor) -> (Parsed, u32) {
        self.family = Family::IPV4;
        let Some(header) = cursor.peek::<Ipv4Hdr>() else {
            return self.parse_cut_short::<QUICK, _>(cursor, offset_of!(Ipv4Hdr, src_addr), ipv4);
        };
        self.source = ipv4(&header.src_addr);
        self.destination = ipv4(&header.dst_addr);
        let (claimed, header_len) = (u32::from(number::<u16, _>(&header.tot_len)), header.ihl());
        let is_later = number::<u16, _>(&header.frags) & FRAGMENT_OFFSET != 0;
        let is_common = matches!(header.proto, Transport::UDP | Transport::TCP);
        if QUICK && unlikely(is_later || !is_common || usize::from(header_len) != Ipv4Hdr::LEN) {
            return UNUSUAL;
        } else if is_later {
            self.transport = Transport::new(header.proto, Shape::LaterFragment);
        } else if usize::from(header_len) < Ipv4Hdr::LEN {
            self.transport = Transport::UNKNOWN;
        } else {
            cursor.skip(header_len.into());
            self.parse_transport(cursor, header.proto, room(claimed, header_len.into()));
        }
        (Parsed::Ip, claimed)
    }

    #[inline(always)]
    pub(super) fn parse_ipv6<const QUICK: bool>(&mut self, mut cursor: Cursor) -> (Parsed, u32) {
        self.family = Family::IPV6;
        let Some(header) = cursor.take::<Ipv6Hdr>() else {
            return self.parse_cut_short::<QUICK, _>(cursor, offset_of!(Ipv6Hdr, src_addr), ipv6);
        };
        self.source = ipv6(&header.src_addr);
        self.destination = ipv6(&header.dst_addr);
        let payload = u32::from(number::<u16, _>(&header.payload_len));
        let claimed = payload + Ipv6Hdr::LEN as u32;
        let (mut next, mut skipped) = (header.next_hdr, 0);
        if unlikely(next != Transport::UDP && next != Transport::TCP) {
            if QUICK {
                return UNUSUAL;
            } else if is_neighbour_discovery(header, cursor) {
                return (Parsed::Exempt, claimed);
            }
            self.transport = Transport::UNKNOWN;
            match self.skip_extensions(&mut cursor, next) {
                Some(found) => (next, skipped) = found,
                None => return (Parsed::Ip, claimed),
            }
        }
        self.parse_transport(cursor, next, room(payload, skipped));
        (Parsed::Ip, claimed)
    }

    /// Returns the transport protocol and the bytes before its header, if this packet has that.
    #[inline(always)]
    fn skip_extensions(&mut self, cursor: &mut Cursor, mut next: u8) -> Option<(u8, u32)> {
        let mut skipped = 0;
        for _ in 0..MAX_EXTENSION_HEADERS + 1 {
            if !matches!(next, HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | OPTIONS) {
                return Some((next, skipped));
            }
            let &[following, units, high, low, ..] = cursor.peek::<[u8; 8]>()?;
            let len = match next {
                FRAGMENT if u16::from_be_bytes([high, low]) >> 3 != 0 => {
                    self.transport = Transport::new(following, Shape::LaterFragment);
                    return None;
                }
                FRAGMENT => 8,
                AUTHENTICATION => (u32::from(units) + 2) * 4,
                _ => (u32::from(units) + 1) * 8,
            };
            cursor.skip(len as usize);
            (next, skipped) = (following, skipped + len);
        }
        None
    }

    #[inline(always)]
    fn parse_cut_short<const QUICK: bool, T: 'static>(
        &mut self,
        mut cursor: Cursor,
        source_at: usize,
        address: impl Fn(&T) -> Address,
    ) -> (Parsed, u32) {
        if QUICK {
            return UNUSUAL;
        }
        self.transport = Transport::UNKNOWN;
        cursor.skip(source_at);
        let Some(source) = cursor.peek() else { return (Parsed::Exempt, 0) };
        (self.source, self.destination) = (address(source), Address { high: 0, low: 0 });
        (Parsed::Ip, 0)
    }
}

#[inline(always)]
fn ipv4(octets: &[u8; 4]) -> Address {
    Address::ipv4(number(octets))
}

#[inline(always)]
fn ipv6(octets: &[u8; 16]) -> Address {
    let [high, low]: &[[u8; 8]; 2] = bytemuck::cast_ref(octets);
    Address { high: number(high), low: number(low) }
}

/// What the IP header leaves for the transport header: bytes beyond it are padding, and ports
/// found there are a decoy. A length of zero marks merged segments of more than 64 KiB.
#[inline(always)]
fn room(claimed: u32, headers: u32) -> i64 {
    if unlikely(claimed == 0) { i64::MAX } else { i64::from(claimed) - i64::from(headers) }
}

/// RFC 4861: no router can have forwarded a packet whose hop limit is still 255.
#[inline(always)]
fn is_neighbour_discovery(header: &Ipv6Hdr, cursor: Cursor) -> bool {
    header.next_hdr == IpProto::Ipv6Icmp as u8
        && header.hop_limit == 255
        && matches!(cursor.peek::<[u8; 8]>(), Some([133..=137, 0, ..]))
}
