//! Reads what the policy needs from a frame's headers.

mod cursor;
mod network;
pub mod own_connection;
mod transport;

use aya_ebpf::{bindings::xdp_md, helpers::bpf_xdp_get_buff_len, programs::XdpContext};
use bytemuck::Zeroable;
use core::intrinsics::{likely, unlikely};
use network_types::{
    eth::{EthHdr, EtherType},
    vlan::VlanHdr,
};
use ratelimit_common::{
    address::{Address, Family},
    policy::{Control, Shape, Transport},
};

use self::cursor::Cursor;
use crate::maps::{self, setting};

/// Linux strips any number of priority tags, so a frame with more than this is dropped.
const MAX_VLAN_TAGS: usize = 8;
/// Ethernet pads shorter packets to this length.
const PADDED_LEN: u32 = 46;
/// No driver puts part of a shorter frame in a second buffer.
const SURELY_ONE_BUFFER: u32 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parsed {
    Ip,
    /// Not IP, too short to have a source, or neighbour discovery.
    Exempt,
    Malformed,
    /// Beyond the quick parser.
    Unusual,
}

/// The parser is compiled twice. The quick one is inlined and gives up at anything but TCP or UDP
/// right after a plain IP header, which keeps the loops and their state off the common path.
const QUICK: bool = true;
const THOROUGH: bool = false;

#[repr(C)]
#[derive(Zeroable)]
pub struct Packet {
    pub source: Address,
    pub destination: Address,
    /// Of the IP packet.
    pub len: u32,
    /// Zero where there is none. For ICMP, `source_port` holds the type and code.
    pub source_port: u16,
    pub port: u16,
    pub transport: Transport,
    pub family: Family,
}

impl Packet {
    #[inline(always)]
    pub fn parse_quickly(&mut self, ctx: &XdpContext) -> bool {
        likely(self.parse_frame::<QUICK>(ctx) == Parsed::Ip)
    }

    #[inline(always)]
    pub fn parse(&mut self, ctx: &XdpContext) -> Parsed {
        if self.parse_quickly(ctx) {
            return Parsed::Ip;
        }
        // SAFETY: both pointers are valid for the call.
        match unsafe { parse_thoroughly(ctx.ctx, self) } {
            0 => Parsed::Ip,
            1 => Parsed::Exempt,
            _ => Parsed::Malformed,
        }
    }

    #[inline(always)]
    fn parse_frame<const QUICK: bool>(&mut self, ctx: &XdpContext) -> Parsed {
        (self.source_port, self.port) = (0, 0);
        let mut cursor = Cursor::new(ctx);
        let ether_type = skip_link_layer::<QUICK>(&mut cursor);
        let readable = cursor.remaining();
        let (parsed, claimed) = match ether_type {
            Some(found) if likely(found == EtherType::Ipv4 as u16) => {
                self.parse_ipv4::<QUICK>(cursor)
            }
            Some(found) if found == EtherType::Ipv6 as u16 => self.parse_ipv6::<QUICK>(cursor),
            Some(_) => (Parsed::Exempt, 0),
            None => (Parsed::Malformed, 0),
        };
        if QUICK && unlikely(parsed != Parsed::Ip) {
            return Parsed::Unusual;
        }
        // The header's word counts only where it is sure to be true, or excuses no more than padding.
        self.len = claimed;
        if unlikely(claimed != readable || readable >= SURELY_ONE_BUFFER) {
            let actual = frame_len(ctx).saturating_sub(Cursor::new(ctx).remaining() - readable);
            if actual > PADDED_LEN || !(20..=actual).contains(&claimed) {
                self.len = actual;
            }
        }
        parsed
    }

    /// The cheap test before a socket lookup.
    #[inline(always)]
    pub fn may_be_reply(&self, control: &Control) -> bool {
        unlikely(control.own_ports.get().contains(self.port))
            && (self.transport == Transport::new(Transport::TCP, Shape::Plain)
                || self.transport == Transport::new(Transport::UDP, Shape::Plain))
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn parse_thoroughly(ctx: *mut xdp_md, packet: *mut Packet) -> u32 {
    // SAFETY: the verifier lets only null or a whole `Packet` in.
    let packet = unsafe { packet.as_mut() };
    packet.map_or(Parsed::Exempt, |it| it.parse_frame::<THOROUGH>(&XdpContext::new(ctx))) as u32
}

#[inline(always)]
pub fn frame_len(ctx: &XdpContext) -> u32 {
    match maps::scene() {
        Some(scene) => scene.frame_len.get(),
        // SAFETY: the context is the one that the kernel passed in.
        None => unsafe { bpf_xdp_get_buff_len(ctx.ctx) as u32 },
    }
}

/// Returns the EtherType as it is on the wire, or `None` if there are too many tags.
#[inline(always)]
fn skip_link_layer<const QUICK: bool>(cursor: &mut Cursor) -> Option<u16> {
    const NOT_IP: Option<u16> = Some(0);
    if unlikely(setting!(raw_ip) != 0) {
        return match cursor.peek::<[u8; 2]>().map(|start| start[0] >> 4) {
            Some(4) => Some(EtherType::Ipv4 as u16),
            Some(6) => Some(EtherType::Ipv6 as u16),
            _ => NOT_IP,
        };
    }
    let Some(ethernet) = cursor.take::<EthHdr>() else { return NOT_IP };
    let mut ether_type = ethernet.ether_type;
    if QUICK {
        return Some(ether_type);
    }
    for _ in 0..MAX_VLAN_TAGS + 1 {
        if !matches!(u16::from_be(ether_type), 0x8100 | 0x88a8 | 0x9100) {
            return Some(ether_type);
        }
        let Some(tag) = cursor.take::<VlanHdr>() else { return NOT_IP };
        ether_type = tag.ether_type;
    }
    None
}
