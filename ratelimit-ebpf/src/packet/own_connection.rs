//! Whether a packet answers a connection that this host opened.

use aya_ebpf::{
    bindings::{
        BPF_F_CURRENT_NETNS, BPF_TCP_CLOSE, BPF_TCP_LISTEN, BPF_TCP_NEW_SYN_RECV, bpf_sock_tuple,
        xdp_md,
    },
    helpers::{bpf_sk_lookup_udp, bpf_sk_release, bpf_skc_lookup_tcp},
};
use ratelimit_common::{
    address::{Address, Family},
    policy::Transport,
};

use super::Packet;
use crate::{case::Case, clock, maps};

/// The kernel numbers its states from one.
const NO_SOCKET: u32 = 0;

/// A connected socket is the host's own unless something listens on its port.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn is_own_connection(ctx: *mut xdp_md, packet: *const Packet) -> u32 {
    // SAFETY: the verifier lets only null or a whole `Packet` in.
    let Some(packet) = (unsafe { packet.as_ref() }) else { return 0 };
    if let Some(scene) = maps::scene() {
        return scene.own_connection.get();
    }
    // An unconnected UDP socket is in the state CLOSE.
    let state = socket_state(ctx, packet, packet.service.source_port);
    let connected =
        !matches!(state, NO_SOCKET | BPF_TCP_LISTEN | BPF_TCP_NEW_SYN_RECV | BPF_TCP_CLOSE);
    // No connection comes from port 0, so only a listener can answer for it.
    let own = connected && socket_state(ctx, packet, 0) == NO_SOCKET;
    if let Some(known) = maps::state() {
        match packet.service.is(Transport::TCP) {
            true if own => known.peers.add(packet.source),
            false if state == BPF_TCP_CLOSE => {
                known.listeners.note(packet.destination, packet.service.port, clock::tick());
            }
            _ => {}
        }
    }
    own.into()
}

/// Keeps the peers complete. Call it for each SYN-ACK that is delivered.
#[inline(always)]
pub fn note_handshake(ctx: *mut xdp_md, case: &mut Case) {
    if !maps::state().is_some_and(|state| state.peers.holds(case.packet.source)) {
        case.is_own_connection(ctx);
    }
}

#[inline(always)]
fn socket_state(ctx: *mut xdp_md, packet: &Packet, source_port: u16) -> u32 {
    let ports = [source_port.to_be(), packet.service.port.to_be()];
    let words = |Address { high, low }| -> [u32; 4] { bytemuck::cast([high.to_be(), low.to_be()]) };
    let ([s0, s1, s2, s3], [d0, d1, d2, d3]) = (words(packet.source), words(packet.destination));
    let ports: u32 = bytemuck::cast(ports);
    let tcp = packet.service.is(Transport::TCP);
    // The two forms of `bpf_sock_tuple`, which the kernel tells apart by their size.
    if packet.family == Family::IPV4 {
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
