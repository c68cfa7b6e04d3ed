//! Reads what the policy needs from a frame's headers.

mod cursor;
mod link;
pub mod network;
pub mod own_connection;
pub mod plain;
mod transport;

use core::intrinsics::likely;

use aya_ebpf::{bindings::xdp_md, helpers::bpf_xdp_get_buff_len, programs::XdpContext};
use network_types::{
    eth::EtherType,
    ip::{Ipv4Hdr, Ipv6Hdr},
};
use ratelimit_common::{
    address::{Address, Family},
    policy::{Control, Transport},
};

pub use self::transport::Service;
use self::{
    cursor::Cursor,
    network::IpHeader,
    plain::{Plain, Visitor},
};
use crate::{clock, maps};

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
}

/// All that a policy can tell packets apart by, but for their length.
pub trait Headers {
    fn family(&self) -> Family;
    fn source(&self) -> Address;
    fn destination(&self) -> Address;
    fn service(&self) -> Service;

    /// Rules out most packets of a flood without a socket lookup.
    #[inline(always)]
    fn may_be_reply(&self, control: &Control) -> bool {
        let service = self.service();
        if !service.has_form_of_reply(control) {
            return false;
        }
        let Some(state) = maps::state() else { return true };
        if service.is(Transport::UDP) {
            !state.listeners.holds(self.destination(), service.port, clock::tick())
        } else {
            service.is_syn_ack != 0 || state.peers.may_hold(self.source())
        }
    }
}

#[repr(C)]
pub struct Packet {
    pub source: Address,
    pub destination: Address,
    /// Of the IP packet.
    pub len: u32,
    pub service: Service,
    pub family: Family,
}

impl Packet {
    #[inline(always)]
    pub fn parse(&mut self, ctx: &XdpContext) -> Parsed {
        plain::visit(ctx, Fill(self, ctx))
    }
}

struct Fill<'a>(&'a mut Packet, &'a XdpContext);

impl Visitor for Fill<'_> {
    type Output = Parsed;

    #[inline(always)]
    fn plain(self, plain: Plain<impl IpHeader>) -> Parsed {
        let Self(packet, ctx) = self;
        (packet.family, packet.source) = (plain.family(), plain.source());
        packet.destination = plain.destination();
        packet.service = plain.service();
        packet.len = plain.len(ctx);
        Parsed::Ip
    }

    #[inline(always)]
    fn other(self) -> Parsed {
        // SAFETY: both pointers are valid for the call.
        match unsafe { parse_any_frame(self.1.ctx, self.0) } {
            0 => Parsed::Ip,
            1 => Parsed::Exempt,
            _ => Parsed::Malformed,
        }
    }
}

impl Headers for Packet {
    #[inline(always)]
    fn family(&self) -> Family {
        self.family
    }

    #[inline(always)]
    fn source(&self) -> Address {
        self.source
    }

    #[inline(always)]
    fn destination(&self) -> Address {
        self.destination
    }

    #[inline(always)]
    fn service(&self) -> Service {
        self.service
    }
}

/// Returns a [`Parsed`].
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn parse_any_frame(ctx: *mut xdp_md, packet: *mut Packet) -> u32 {
    // SAFETY: the verifier lets only null or a whole `Packet` in.
    let Some(packet) = (unsafe { packet.as_mut() }) else { return Parsed::Exempt as u32 };
    let ctx = &XdpContext::new(ctx);
    let mut cursor = Cursor::new(ctx);
    let (parsed, claimed) = match link::skip(&mut cursor) {
        Some(found) if found == EtherType::Ipv4 as u16 => packet.parse_ip::<Ipv4Hdr>(cursor),
        Some(found) if found == EtherType::Ipv6 as u16 => packet.parse_ip::<Ipv6Hdr>(cursor),
        Some(_) => (Parsed::Exempt, 0),
        None => (Parsed::Malformed, 0),
    };
    packet.len = ip_len(ctx, claimed, cursor.remaining());
    parsed as u32
}

/// The header's word counts only where it is sure to be true, or excuses no more than padding.
/// `readable` is what the frame's first buffer holds from the IP header on.
#[inline(always)]
fn ip_len(ctx: &XdpContext, claimed: u32, readable: u32) -> u32 {
    if likely(claimed == readable) && likely(readable < SURELY_ONE_BUFFER) {
        return claimed;
    }
    let link_header = Cursor::new(ctx).remaining() - readable;
    let actual = frame_len(ctx).saturating_sub(link_header);
    if actual <= PADDED_LEN && (20..=actual).contains(&claimed) { claimed } else { actual }
}

#[inline(always)]
pub fn frame_len(ctx: &XdpContext) -> u32 {
    match maps::scene() {
        Some(scene) => scene.frame_len.get(),
        // SAFETY: the context is the one that the kernel passed in.
        None => unsafe { bpf_xdp_get_buff_len(ctx.ctx) as u32 },
    }
}
