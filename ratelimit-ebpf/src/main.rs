//! The XDP program: parse, look in the verdict cache, decide, count.
//!
//! Functions marked `no_mangle` are BPF global functions. The verifier checks each once, on its
//! own, instead of once for every path that leads to it. They take raw pointers, which it knows
//! to be null or valid, and return a number. A call costs about as much as a cached drop, so the common
//! paths inline all else.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "only intrinsics tell the compiler which branch is likely")]

mod cache;
mod case;
mod clock;
mod decide;
mod feeder;
mod limit;
mod maps;
mod packet;
mod path;
mod report;

use aya_ebpf::{bindings::xdp_action, macros::xdp, programs::XdpContext};

#[xdp(frags)]
#[inline(always)]
pub fn ratelimit(ctx: XdpContext) -> u32 {
    // The lookups that can fail here are of array elements that always exist.
    path::filter(&ctx).unwrap_or(xdp_action::XDP_PASS)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects this loop, so a program that could panic does not load.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
