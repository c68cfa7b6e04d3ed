//! Nearly every frame: up to two VLAN tags and an IP header of the usual length, all in the first
//! buffer. Each field is read only when something asks for it.

use core::intrinsics::{likely, unlikely};

use aya_ebpf::programs::XdpContext;
use network_types::{
    eth::EthHdr,
    ip::{Ipv4Hdr, Ipv6Hdr},
    vlan::VlanHdr,
};
use ratelimit_common::{
    address::{Address, Family},
    opaque::opaque,
    policy::Generation,
};

use super::{
    Bytes, Charge, Fragment, Headers, IpHeader, Packet, Service, big_endian, ether,
    ip::{GRE, IPV4_IN_IP, IPV6_IN_IP},
    transport::{ECHO_IDENTIFIER_AT, ICMP, ICMPV6, TCP_ACKNOWLEDGED_AT},
};
use crate::maps::setting;

/// What is done with a frame. Each family gets its own copy of the code.
pub trait Visitor {
    type Output;

    fn plain(self, packet: Plain<impl IpHeader>) -> Self::Output;
    fn other(self) -> Self::Output;
}

pub struct Plain<Ip: 'static> {
    start: &'static Start<Ip>,
    cursor: Cursor,
    sender: Address,
}

#[repr(C)]
struct Start<Ip> {
    ip: Ip,
    /// Other bytes, if the packet has no ports.
    ports: [[u8; 2]; 2],
}

#[inline(always)]
pub fn visit<V: Visitor>(ctx: &XdpContext, visitor: V) -> V::Output {
    let mut cursor = Cursor { at: ctx.data(), end: ctx.data_end() };
    let ether_type = skip_link_header(&mut cursor).unwrap_or(ether::OTHER);
    if likely(ether_type == ether::IPV4) {
        if let Some(packet) = Plain::<Ipv4Hdr>::at(cursor) {
            return visitor.plain(packet);
        }
    } else if likely(ether_type == ether::IPV6)
        && let Some(packet) = Plain::<Ipv6Hdr>::at(cursor)
    {
        return visitor.plain(packet);
    }
    visitor.other()
}

#[inline(always)]
fn skip_link_header(cursor: &mut Cursor) -> Option<u16> {
    if unlikely(setting!(raw_ip) != 0) {
        // A check for just one byte compiles to a form that tells the verifier nothing.
        return Some(ether::of_ip_version(cursor.peek::<[u8; 2]>()?[0]));
    }
    let mut ether_type = cursor.take::<EthHdr>()?.ether_type;
    for _ in 0..2 {
        if likely(ether_type == ether::IPV4) || likely(ether_type == ether::IPV6) {
            break;
        } else if ether_type != ether::VLAN && ether_type != ether::SERVICE_VLAN {
            return None;
        }
        ether_type = cursor.take::<VlanHdr>()?.ether_type;
    }
    Some(ether_type)
}

impl<Ip: IpHeader> Plain<Ip> {
    #[inline(always)]
    fn at(cursor: Cursor) -> Option<Self> {
        let start = cursor.peek::<Start<Ip>>()?;
        likely(start.ip.is_plain()).then(|| Self { start, cursor, sender: start.ip.source() })
    }

    /// Whether it may be tunnelled or translated under this policy, which only `any` finds out.
    #[inline(always)]
    pub fn may_hide_its_source(&self, generation: Generation) -> bool {
        let is_tunnel = matches!(self.start.ip.protocol(), IPV4_IN_IP | IPV6_IN_IP | GRE);
        (generation.has(Generation::TUNNELS) && is_tunnel)
            || (generation.has(Generation::NAT64) && Ip::FAMILY == Family::IPV6)
    }

    #[inline(always)]
    pub fn len(&self, ctx: &XdpContext) -> u32 {
        /// Drivers fill a first buffer at least this far before they start a second.
        const SURELY_ONE_BUFFER: u32 = 1500;
        let (claimed, readable) = (self.start.ip.claimed_len(), self.cursor.remaining());
        if likely(claimed == readable) && likely(readable <= SURELY_ONE_BUFFER) {
            return claimed;
        }
        super::ip_len(
            ctx,
            Cursor { at: ctx.data(), end: ctx.data_end() }.remaining() - readable,
            claimed,
        )
    }

    #[inline(always)]
    pub fn is_fragment(&self) -> bool {
        self.start.ip.is_fragment()
    }

    #[inline(always)]
    pub fn fragment(&self) -> Fragment {
        self.start.ip.fragment()
    }

    #[inline(always)]
    pub fn charge(&self, len: u32) -> Charge {
        Charge::of(self.cursor, size_of::<Ip>() as u32, len, (self.fragment(), self.service()))
    }

    #[inline(always)]
    pub fn is_icmp_error(&self) -> bool {
        self.is_icmp() && self.service().icmp.is_error()
    }

    #[inline(always)]
    fn is_icmp(&self) -> bool {
        unlikely(self.start.ip.protocol() == if Ip::FAMILY == Family::IPV4 { ICMP } else { ICMPV6 })
    }

    #[inline(always)]
    pub fn copy_to(&self, packet: &mut Packet, ctx: &XdpContext) {
        (packet.family, packet.source) = self.source();
        (packet.ip_version, packet.sender) = (Ip::FAMILY, self.sender);
        (packet.destination, packet.service) = (self.destination(), self.service());
        (packet.fragment, packet.len) = (self.fragment(), self.len(ctx));
        packet.read_transport(self.cursor, size_of::<Ip>() as u32);
    }

    /// Cheaper than [`Headers::service`], but arbitrary if the packet has no ports.
    #[inline(always)]
    pub fn port_if_any(&self) -> u16 {
        big_endian!(u16, &self.start.ports[1])
    }
}

impl<Ip: IpHeader> Headers for Plain<Ip> {
    #[inline(always)]
    fn ip_version(&self) -> Family {
        Ip::FAMILY
    }

    #[inline(always)]
    fn sender(&self) -> Address {
        self.sender
    }

    #[inline(always)]
    fn destination(&self) -> Address {
        self.start.ip.destination()
    }

    #[inline(always)]
    fn service(&self) -> Service {
        self.start.ip.service(self.cursor, size_of::<Ip>() as u32, self.start.ip.protocol())
    }

    #[inline(always)]
    fn local_end(&self) -> (u8, u16) {
        let port = match self.is_icmp() {
            true => {
                self.cursor.u16_at(size_of::<Ip>() as u32 + ECHO_IDENTIFIER_AT).unwrap_or_default()
            }
            false => self.port_if_any(),
        };
        (self.start.ip.protocol(), port)
    }

    #[inline(always)]
    fn acknowledged(&self) -> u32 {
        self.cursor.u32_at(size_of::<Ip>() as u32 + TCP_ACKNOWLEDGED_AT).unwrap_or_default()
    }
}

/// Bounds-checked reading of the first buffer, in the form that the verifier recognises.
#[derive(Clone, Copy)]
struct Cursor {
    at: usize,
    end: usize,
}

impl Cursor {
    #[inline(always)]
    fn remaining(&self) -> u32 {
        // The verifier allows no 32-bit arithmetic on pointers.
        opaque(self.end.wrapping_sub(self.at) as u64) as u32
    }

    /// `T` must be a header: valid for any bytes, at any even address.
    #[inline(always)]
    fn peek<T>(&self) -> Option<&'static T> {
        const { assert!(align_of::<T>() <= 2) };
        if unlikely(self.at + size_of::<T>() > self.end) {
            return None;
        }
        // SAFETY: the bytes are within the frame, which outlives this run of the program.
        Some(unsafe { &*(self.at as *const T) })
    }

    #[inline(always)]
    fn take<T>(&mut self) -> Option<&'static T> {
        let header = self.peek()?;
        *self = self.skipping(size_of::<T>());
        Some(header)
    }

    #[inline(always)]
    fn skipping(self, bytes: usize) -> Self {
        Self { at: self.at + bytes, ..self }
    }
}

impl Bytes for Cursor {
    #[inline(always)]
    fn u16_at(self, offset: u32) -> Option<u16> {
        Some(big_endian!(u16, self.skipping(offset as usize).peek()?))
    }

    #[inline(always)]
    fn u16_pair_at(self, offset: u32) -> Option<(u16, u16)> {
        let [first, second] = self.skipping(offset as usize).peek::<[[u8; 2]; 2]>()?;
        Some((big_endian!(u16, first), big_endian!(u16, second)))
    }
}
