//! The XDP program, and in `flows` the TC program. Each stage imports only the ones before it:
//!
//! `maps` and `clock`, `records`, `parse`, `context`, `flows`, `report`, `cache`, `classify`,
//! `admit`, `meter`, and `pipeline`, which runs them in order.
//!
//! Functions marked `no_mangle` are BPF global functions. The verifier checks each once, on its
//! own, instead of once for every path that leads to it. They take at most five arguments, and
//! return a number. The verifier assumes that their references can be null, so each goes through
//! `checked`. Where the processor's returns are hardened against speculation, a call costs as much
//! as a cached verdict, so the common paths inline all else.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "only intrinsics tell the compiler which branch is likely")]

mod admit;
mod batch_runner;
mod cache;
mod classify;
mod clock;
mod context;
mod flows;
mod maps;
mod meter;
mod parse;
mod pipeline;
mod records;
mod report;

use aya_ebpf::{bindings::xdp_action, macros::xdp, programs::XdpContext};

#[xdp(frags)]
#[inline(always)]
pub fn ratelimit(ctx: XdpContext) -> u32 {
    // The lookups that can fail here are of array elements that always exist.
    pipeline::filter(&ctx).unwrap_or(xdp_action::XDP_PASS)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects this loop, so a program that could panic does not load.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
