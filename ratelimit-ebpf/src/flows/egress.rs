//! The TC program. It sees each packet that leaves, after NAT, and changes and drops none.

use core::mem::MaybeUninit;

use aya_ebpf::{
    bindings::{__sk_buff, TC_ACT_UNSPEC, bpf_hdr_start_off::BPF_HDR_START_NET},
    helpers::{bpf_get_socket_cookie, bpf_skb_load_bytes_relative},
    macros::classifier,
    programs::TcContext,
};
use network_types::{eth::EthHdr, ip::Ipv6Hdr};
use ratelimit_common::{
    address::Family,
    flow::{Departure, Sender},
    opaque::opaque,
    policy::Transport,
};

use super::{time, tracker};
use crate::{
    clock,
    maps::PROTECTED,
    parse::{
        Load, ether,
        sent::{self, Sent},
    },
};

#[classifier]
#[inline(always)]
pub fn ratelimit_egress(ctx: TcContext) -> i32 {
    observe(&ctx);
    // On to the next program, with tcx and with clsact.
    TC_ACT_UNSPEC
}

#[inline(always)]
fn observe(ctx: &TcContext) -> Option<()> {
    let skb = ctx.skb.skb;
    // SAFETY: the context is the kernel's.
    let (ether_type, came_from) = unsafe { ((*skb).protocol as u16, (*skb).ingress_ifindex) };
    let mut departure = Departure::Own;
    if came_from != 0 && is_protected(came_from) {
        // Otherwise it goes to a container or guest, and no filter will see the answer.
        departure = leaves_protected(skb).then_some(Departure::Transit)?;
    }
    let family = ether::family(ether_type)?;
    let in_place = InPlace::behind_ethernet(ctx, ether_type);
    // What lies beyond the first buffer takes the helper too.
    if in_place
        .and_then(
            #[inline(always)]
            |packet| track(skb, packet, family, departure),
        )
        .is_none()
        && track(skb, NetworkHeader(skb, 0), family, departure).is_none()
    {
        note_refusal(skb, family.index() as u32);
    }
    Some(())
}

#[inline(always)]
fn is_protected(interface: u32) -> bool {
    PROTECTED.get_ptr(interface).is_some()
}

#[inline(always)]
fn leaves_protected(skb: *mut __sk_buff) -> bool {
    // SAFETY: the context is the kernel's.
    is_protected(unsafe { (*skb).ifindex })
}

/// `None` if the packet is of no flow, or cannot be read.
#[inline(always)]
fn track(
    skb: *mut __sk_buff,
    packet: impl Load,
    family: Family,
    departure: Departure,
) -> Option<()> {
    let sent = Sent::parse(packet, family)?;
    let tracker = tracker(time(clock::cpu_and_tick().1).0)?;
    let id = sent.flow.id(tracker.state.seed.get());
    match sent.flow.protocol as u8 {
        Transport::TCP => tracker.send_segment(id, sent.segment(packet)?, departure),
        Transport::UDP => tracker.send_datagram(
            id,
            || sender(skb, sent.flow.local_port),
            || {
                if departure == Departure::Own && !leaves_protected(skb) {
                    Departure::Unfiltered
                } else {
                    departure
                }
            },
        ),
        _ => tracker.send_ping(id, departure),
    }
    Some(())
}

/// Ends a UDP flow whose socket has closed, or its peer could go on sending without a limit.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_refusal(skb: *mut __sk_buff, family: u32) -> u32 {
    let family = Family::from_bit(family);
    let Some(quoted_at) = sent::port_unreachable(NetworkHeader(skb, 0), family) else { return 0 };
    let Some(Sent { flow, .. }) = Sent::parse(NetworkHeader(skb, quoted_at), family) else {
        return 0;
    };
    let Some(tracker) = tracker(time(clock::cpu_and_tick().1).0) else { return 0 };
    if flow.protocol == Transport::UDP.into() {
        tracker.refuse(flow.reversed().id(tracker.state.seed.get()));
    }
    1
}

#[inline(always)]
fn sender(skb: *mut __sk_buff, port: u16) -> Sender {
    // SAFETY: the context is the kernel's, and its socket is null or lives as long.
    unsafe {
        // A tunnel's packet keeps the socket of the packet inside.
        match (*skb).__bindgen_anon_2.sk.as_ref() {
            Some(socket) if (&raw const socket.src_port).read_volatile() == port.into() => {
                Sender(bpf_get_socket_cookie(skb.cast()))
            }
            _ => Sender::UNKNOWN,
        }
    }
}

/// The packet from so many bytes after the start of its IP header, whatever the link's framing.
#[derive(Clone, Copy)]
struct NetworkHeader(*mut __sk_buff, u32);

impl Load for NetworkHeader {
    #[inline(always)]
    fn load_into<T>(self, offset: u32, place: &mut MaybeUninit<T>) -> Option<&T> {
        let (to, len) = (place.as_mut_ptr().cast(), size_of::<T>() as u32);
        // SAFETY: the context is the kernel's, and the helper writes `len` bytes or fails.
        unsafe {
            (bpf_skb_load_bytes_relative(
                self.0.cast(),
                self.1 + offset,
                to,
                len,
                BPF_HDR_START_NET,
            ) == 0)
                .then(|| place.assume_init_ref())
        }
    }
}

/// The same, read in place, which takes half the time.
#[derive(Clone, Copy)]
struct InPlace {
    start: usize,
    end: usize,
}

impl InPlace {
    /// A program cannot ask where the IP header starts. So this takes only a frame whose type and
    /// length agree with an IP header after 14 bytes.
    #[inline(always)]
    fn behind_ethernet(ctx: &TcContext, ether_type: u16) -> Option<Self> {
        let frame = Self { start: ctx.data(), end: ctx.data_end() };
        let [.., kind, _, ipv4_len, ipv6_len] = frame.load::<[u16; 10]>(0)?;
        let len = match ether_type {
            ether::IPV4 => u32::from(u16::from_be(ipv4_len)),
            _ => u32::from(u16::from_be(ipv6_len)) + Ipv6Hdr::LEN as u32,
        };
        (kind == ether_type && len + EthHdr::LEN as u32 == ctx.len())
            .then_some(Self { start: frame.start + EthHdr::LEN, ..frame })
    }
}

impl Load for InPlace {
    #[inline(always)]
    fn load_into<T>(self, offset: u32, _: &mut MaybeUninit<T>) -> Option<&T> {
        const FURTHEST: u64 = 1 << 12;
        let offset = opaque(offset.into());
        if offset > FURTHEST {
            return None;
        }
        let at = opaque((self.start + offset as usize) as u64) as usize;
        // SAFETY: the bytes are within the buffer, and headers need at most the alignment of two.
        (at + size_of::<T>() <= self.end).then(|| unsafe { &*(at as *const T) })
    }
}
