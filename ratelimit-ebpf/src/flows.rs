//! Whether a packet answers a connection that this host opened.

use core::intrinsics::unlikely;

use aya_ebpf::{
    bindings::{
        BPF_F_CURRENT_NETNS, BPF_TCP_CLOSE, BPF_TCP_LISTEN, BPF_TCP_NEW_SYN_RECV, bpf_sock_tuple,
        xdp_md,
    },
    helpers::{bpf_sk_lookup_udp, bpf_sk_release, bpf_skc_lookup_tcp},
};
use ratelimit_common::{
    address::{Address, Family},
    control::Control,
    opaque::checked,
    policy::Transport,
    time::Tick,
};

use crate::{
    clock,
    context::Context,
    maps,
    parse::{Headers, Packet, Service},
};

/// The kernel numbers its states from one.
const NO_SOCKET: u32 = 0;

#[inline(always)]
fn has_form_of_reply(service: Service, control: &Control) -> bool {
    control.own_ports.get().contains(service.port as u16)
        && (service.is(Transport::TCP) || service.is(Transport::UDP))
}

/// Rules out most packets of a flood without a socket lookup, by what earlier lookups have shown.
#[inline(always)]
pub fn may_be_reply(
    packet: &impl Headers,
    (protocol, port): (u8, u16),
    may_be_syn_ack: impl FnOnce() -> bool,
    now: Tick,
) -> bool {
    match protocol {
        Transport::UDP => {
            !maps::state().is_some_and(|it| it.listeners.holds(packet.destination(), port, now))
        }
        Transport::TCP => {
            may_be_syn_ack() || maps::state().is_none_or(|it| it.peers.may_hold(packet.sender()))
        }
        _ => false,
    }
}

/// Ask only for a packet that is about to be dropped: a socket lookup is slow.
#[inline(always)]
pub fn is_reply(ctx: *mut xdp_md, cx: &Context) -> bool {
    maps::control().is_some_and(|control| has_form_of_reply(cx.packet.service, control))
        && is_own_connection(ctx, &cx.packet) != 0
}

/// The same, for drops that come by the million.
#[inline(always)]
pub fn is_reply_in_flood(ctx: *mut xdp_md, cx: &Context) -> bool {
    let service = &cx.packet.service;
    let (protocol, port) = (service.transport.protocol(), service.port as u16);
    maps::control().is_some_and(|control| unlikely(has_form_of_reply(*service, control)))
        && may_be_reply(&cx.packet, (protocol, port), || service.is_syn_ack != 0, cx.clock.tick())
        && is_own_connection(ctx, &cx.packet) != 0
}

/// Keeps the list of peers complete. Call it for each SYN-ACK that is delivered.
#[inline(always)]
pub fn learn_peer(ctx: *mut xdp_md, cx: &Context) {
    if !maps::state().is_some_and(|state| state.peers.holds(cx.packet.sender)) {
        is_reply(ctx, cx);
    }
}

/// A connected socket is the host's own unless something listens on its port.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_own_connection(ctx: *mut xdp_md, packet: &Packet) -> u32 {
    let Some(packet) = checked(packet) else { return 0 };
    if let Some(input) = maps::test_input() {
        return input.own_connection.get();
    }
    // An unconnected UDP socket is in the state CLOSE.
    let state = socket_state(ctx, packet, packet.service.source_port as u16);
    let connected =
        !matches!(state, NO_SOCKET | BPF_TCP_LISTEN | BPF_TCP_NEW_SYN_RECV | BPF_TCP_CLOSE);
    // No connection comes from port 0, so only a listener can answer for it.
    let own = connected && socket_state(ctx, packet, 0) == NO_SOCKET;
    if let Some(known) = maps::state() {
        match packet.service.is(Transport::TCP) {
            true if own => known.peers.add(packet.sender),
            false if state == BPF_TCP_CLOSE => {
                known.listeners.add(
                    packet.destination,
                    packet.service.port as u16,
                    clock::cpu_and_tick().1,
                );
            }
            _ => {}
        }
    }
    own.into()
}

#[inline(always)]
fn socket_state(ctx: *mut xdp_md, packet: &Packet, source_port: u16) -> u32 {
    let ports = [source_port.to_be(), (packet.service.port as u16).to_be()];
    let words = |Address { high, low }| -> [u32; 4] { bytemuck::cast([high.to_be(), low.to_be()]) };
    let ([s0, s1, s2, s3], [d0, d1, d2, d3]) = (words(packet.sender), words(packet.destination));
    let ports: u32 = bytemuck::cast(ports);
    let tcp = packet.service.is(Transport::TCP);
    // The two forms of `bpf_sock_tuple`, which the kernel tells apart by their size.
    if packet.ip_version == Family::IPV4 {
        look_up(ctx, tcp, [s0, d0, ports])
    } else {
        look_up(ctx, tcp, [s0, s1, s2, s3, d0, d1, d2, d3, ports])
    }
}

#[inline(always)]
fn look_up<const N: usize>(ctx: *mut xdp_md, tcp: bool, mut tuple: [u32; N]) -> u32 {
    let (size, netns) = (size_of_val(&tuple) as u32, BPF_F_CURRENT_NETNS as u64);
    let tuple = tuple.as_mut_ptr().cast::<bpf_sock_tuple>();
    let read_and_release = |socket: *mut aya_ebpf::bindings::bpf_sock| {
        // SAFETY: a lookup returns null or a socket that is ours until we release it.
        unsafe {
            let Some(state) = socket.as_ref().map(|socket| socket.state) else { return NO_SOCKET };
            bpf_sk_release(socket.cast());
            state
        }
    };
    // The two kinds of socket are two types to the verifier, which one instruction cannot both
    // read. The barrier keeps the compiler from merging the branches.
    if tcp {
        // SAFETY: the context is the kernel's, and the tuple is `size` bytes long.
        let state =
            read_and_release(unsafe { bpf_skc_lookup_tcp(ctx.cast(), tuple, size, netns, 0) });
        core::hint::black_box(state)
    } else {
        // SAFETY: as above.
        read_and_release(unsafe { bpf_sk_lookup_udp(ctx.cast(), tuple, size, netns, 0) })
    }
}
