//! Any frame. Its headers are copied out with a helper, which also reads beyond the first buffer:
//! some drivers leave that empty. Once the source is read, no fault in a packet exempts it.

use core::mem::MaybeUninit;

use aya_ebpf::{bindings::xdp_md, helpers::bpf_xdp_load_bytes, programs::XdpContext};
use network_types::ip::{IpProto, Ipv4Hdr, Ipv6Hdr};
use ratelimit_common::{
    address::Family,
    opaque::{checked_mut, opaque},
    policy::{Bank, Generation, Shape, Transport},
};

use super::{
    Aligned, Bytes, Fragment, IpHeader, Load, Packet, Service, ether,
    ip::{ExtensionHeader, GRE, IPV4_IN_IP, IPV6_IN_IP, is_extension_header},
    ip_len,
};
use crate::maps::{self, setting};

/// Linux strips any number of priority tags, so a frame with more headers than this is dropped.
const MAX_LINK_HEADERS: usize = 16;
/// RFC 8200 allows no more than six in a well-formed packet.
const MAX_EXTENSION_HEADERS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parsed {
    Ip,
    /// Not IP, too short to have a source, or neighbour discovery.
    Exempt,
    Malformed,
}

/// Sets only the packet's length unless the result is [`Parsed::Ip`].
#[inline(always)]
pub fn parse(ctx: &XdpContext, packet: &mut Packet, generation: Generation, bank: &Bank) -> Parsed {
    let first = match setting!(raw_ip) {
        0 => Header { ether_type: ether::ETHERNET, offset: 0 },
        _ => Header::of_ip(Frame { ctx: ctx.ctx, start: 0 }),
    };
    let outer = Header::from_bits(skip_link_headers(ctx.ctx, first.bits()));
    packet.len = ip_len(ctx, outer.offset, 0);
    if outer.ether_type == Header::TOO_DEEP {
        return Parsed::Malformed;
    }
    let payload = parse_ip_packet(ctx.ctx, packet, outer.bits());
    if payload == NOT_JUDGED {
        return Parsed::Exempt;
    }
    read_transport(ctx.ctx, packet, outer.offset, payload);
    // Only the host's own tunnels: anybody else could choose a new inner source for each packet.
    if generation.has(Generation::TUNNELS)
        && maps::search(bank.entries_slot, bank.tunnel_peers.of(packet.ip_version), &packet.sender)
            != 0
        && let Some(inner) =
            skip_tunnel_header(Frame { ctx: ctx.ctx, start: payload }, packet.service)
    {
        // If that is no packet to judge, the outer one is left in place.
        let inner = Header::from_bits(skip_link_headers(ctx.ctx, inner.bits()));
        let payload = parse_ip_packet(ctx.ctx, packet, inner.bits());
        if payload != NOT_JUDGED {
            read_transport(ctx.ctx, packet, inner.offset, payload);
        }
    }
    (packet.family, packet.source) = (packet.ip_version, packet.sender);
    if packet.family == Family::IPV6
        && let Some(ipv4) = bank.translate(packet.sender)
    {
        (packet.family, packet.source) = (Family::IPV4, ipv4);
    }
    Parsed::Ip
}

/// The kind and position of a header.
#[derive(Clone, Copy)]
struct Header {
    ether_type: u16,
    offset: u32,
}

impl Header {
    /// No EtherType: in either byte order, it is a length.
    const TOO_DEEP: u16 = 0x0101;

    #[inline(always)]
    fn of_ip(frame: Frame) -> Self {
        let ether_type =
            frame.load(0).map_or(ether::OTHER, |[first]: [u8; 1]| ether::of_ip_version(first));
        Self { ether_type, offset: frame.start }
    }

    #[inline(always)]
    fn bits(self) -> u64 {
        u64::from(self.offset) << 32 | u64::from(self.ether_type)
    }

    #[inline(always)]
    fn from_bits(bits: u64) -> Self {
        Self { ether_type: bits as u16, offset: (bits >> 32) as u32 }
    }
}

/// Takes and returns a [`Header`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn skip_link_headers(ctx: *mut xdp_md, mut header: u64) -> u64 {
    for _ in 0..=MAX_LINK_HEADERS {
        if let ether::IPV4 | ether::IPV6 | ether::OTHER = Header::from_bits(header).ether_type {
            return header;
        }
        header = skip_link_header(ctx, header);
    }
    Header { ether_type: Header::TOO_DEEP, ..Header::from_bits(header) }.bits()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn skip_link_header(ctx: *mut xdp_md, header: u64) -> u64 {
    let Header { ether_type, offset } = Header::from_bits(header);
    let next = next_link_header(Frame { ctx, start: offset }, ether_type);
    next.unwrap_or(Header { ether_type: ether::OTHER, offset }).bits()
}

#[inline(always)]
fn next_link_header(frame: Frame, ether_type: u16) -> Option<Header> {
    let after = |len, ether_type| Some(Header { ether_type, offset: frame.start + len });
    match ether_type {
        ether::ETHERNET => after(14, frame.load(12)?),
        ether::VLAN | ether::SERVICE_VLAN | ether::OLD_SERVICE_VLAN => after(4, frame.load(2)?),
        ether::MPLS | ether::MPLS_MULTICAST => match frame.u16_at(2)? & 0x100 {
            0 => after(4, ether::MPLS),
            _bottom_of_stack => Some(Header::of_ip(frame.skipping(4))),
        },
        ether::PPPOE_SESSION => {
            // PPP may compress its protocol field to the low byte, which is always odd.
            let field = frame.u16_at(6)?;
            let (len, protocol) = if field & 0x100 != 0 { (7, field >> 8) } else { (8, field) };
            match protocol {
                0x0021 => after(len, ether::IPV4),
                0x0057 => after(len, ether::IPV6),
                0x0281 | 0x0283 => after(len, ether::MPLS),
                _ => None,
            }
        }
        _ => None,
    }
}

/// `frame` starts at the outer packet's payload.
#[inline(always)]
fn skip_tunnel_header(frame: Frame, outer: Service) -> Option<Header> {
    const CHECKSUM: u16 = 0x8000;
    const KEY: u16 = 0x2000;
    const SEQUENCE: u16 = 0x1000;
    if outer.is(IPV4_IN_IP) || outer.is(IPV6_IN_IP) {
        return Some(Header::of_ip(frame));
    }
    let (flags, ether_type) = frame.u16_pair_at(0).filter(|_| outer.is(GRE))?;
    let fields = u32::from((flags >> 15) + (flags >> 13 & 1) + (flags >> 12 & 1));
    let header = Header { ether_type: ether_type.to_be(), offset: frame.start + 4 + 4 * fields };
    (flags & !(CHECKSUM | KEY | SEQUENCE) == 0).then_some(header)
}

/// What [`parse_ip_packet`] returns in place of an offset when it has left the packet unchanged.
const NOT_JUDGED: u32 = 0;

/// Returns the offset of the IP packet's payload in the frame.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn parse_ip_packet(ctx: *mut xdp_md, packet: &mut Packet, header: u64) -> u32 {
    let Header { ether_type, offset } = Header::from_bits(header);
    let frame = Frame { ctx, start: offset };
    let len = match (checked_mut(packet), ether_type) {
        (Some(packet), ether::IPV4) => read_ip::<Ipv4Hdr>(frame, packet, find_ipv4_service),
        (Some(packet), ether::IPV6) => read_ip::<Ipv6Hdr>(frame, packet, find_ipv6_service),
        _ => None,
    };
    len.map_or(NOT_JUDGED, |len| offset + len)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_transport(
    ctx: *mut xdp_md,
    packet: &mut Packet,
    ip_at: u32,
    payload_at: u32,
) -> u32 {
    let Some(packet) = checked_mut(packet) else { return 0 };
    packet.payload_at = payload_at;
    packet.read_transport(Frame { ctx, start: ip_at }, payload_at.wrapping_sub(ip_at));
    1
}

/// Returns the length of the IP headers.
#[inline(always)]
fn read_ip<Ip: IpHeader>(
    frame: Frame,
    packet: &mut Packet,
    find_service: impl FnOnce(&Ip, Frame, &mut Packet) -> Option<u32>,
) -> Option<u32> {
    let (mut header, mut claimed, mut len) = (Aligned(MaybeUninit::<Ip>::uninit()), 0, 1);
    if let Some(ip) = frame.load_into(0, &mut header.0) {
        len = find_service(ip, frame, packet)?;
        (packet.sender, packet.destination, claimed) =
            (ip.source(), ip.destination(), ip.claimed_len());
    } else {
        let mut source = Aligned(MaybeUninit::uninit());
        packet.sender = Ip::address(frame.load_into(Ip::SOURCE_AT as u32, &mut source.0)?);
        (packet.destination, packet.service, packet.fragment) =
            (packet.sender, Service::UNKNOWN, Fragment::NONE);
    }
    packet.ip_version = Ip::FAMILY;
    packet.len = ip_len(&XdpContext::new(frame.ctx), frame.start, claimed);
    Some(len)
}

#[inline(always)]
fn find_ipv4_service(ip: &Ipv4Hdr, packet: Frame, found: &mut Packet) -> Option<u32> {
    let len = u32::from(ip.ihl());
    found.fragment = ip.fragment();
    found.service = if len < Ipv4Hdr::LEN as u32 {
        Service::UNKNOWN
    } else {
        ip.service(packet, len, ip.proto)
    };
    Some(len.max(1))
}

/// `None` for neighbour discovery.
#[inline(always)]
fn find_ipv6_service(ip: &Ipv6Hdr, packet: Frame, found: &mut Packet) -> Option<u32> {
    let (mut next, mut offset) = (ip.next_hdr, Ipv6Hdr::LEN as u32);
    // RFC 4861: no router can have forwarded a packet whose hop limit is still 255.
    if next == IpProto::Ipv6Icmp as u8
        && ip.hop_limit == 255
        && matches!(packet.load::<[u8; 8]>(offset), Some([133..=137, 0, ..]))
    {
        return None;
    }
    (found.service, found.fragment) = (Service::UNKNOWN, Fragment::NONE);
    for _ in 0..=MAX_EXTENSION_HEADERS {
        if !is_extension_header(next) {
            found.service = ip.service(packet, offset, next);
            break;
        }
        let Some(header) = ExtensionHeader::load(packet, offset, next) else { break };
        if let Some(fragment) = header.fragment() {
            found.fragment = fragment;
            if fragment.is_later() {
                found.service =
                    Service::portless(Transport::new(header.next(), Shape::LaterFragment));
                break;
            }
        }
        (next, offset) = (header.next(), opaque((offset + header.len()).into()) as u32);
    }
    Some(offset)
}

/// A frame from the byte `start` on.
#[derive(Clone, Copy)]
pub struct Frame {
    pub ctx: *mut xdp_md,
    pub start: u32,
}

impl Frame {
    #[inline(always)]
    fn skipping(self, bytes: u32) -> Self {
        Self { start: self.start + bytes, ..self }
    }
}

impl Load for Frame {
    #[inline(always)]
    fn load_into<T>(self, offset: u32, place: &mut MaybeUninit<T>) -> Option<&T> {
        let (to, len) = (place.as_mut_ptr().cast(), size_of::<T>());
        // SAFETY: the context is the kernel's, and the helper writes `len` bytes or fails.
        unsafe {
            (bpf_xdp_load_bytes(self.ctx, self.start + offset, to, len as u32) == 0)
                .then(|| place.assume_init_ref())
        }
    }
}

impl Bytes for Frame {
    #[inline(always)]
    fn u16_at(self, offset: u32) -> Option<u16> {
        self.load(offset).map(u16::from_be)
    }

    #[inline(always)]
    fn u16_pair_at(self, offset: u32) -> Option<(u16, u16)> {
        self.load(offset)
            .map(|[first, second]: [u16; 2]| (u16::from_be(first), u16::from_be(second)))
    }
}
