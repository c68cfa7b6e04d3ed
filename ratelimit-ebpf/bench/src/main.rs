//! XDP programs for the benchmark alone.
//!
//! A tail call joins only programs that agree on `frags`, so there is a driver of each kind.

#![no_std]
#![no_main]

mod baseline;
mod driver;
mod plan;

use aya_ebpf::bindings::xdp_action::{XDP_ABORTED, XDP_DROP};
use aya_ebpf::macros::{map, xdp};
use aya_ebpf::maps::ProgramArray;
use aya_ebpf::programs::XdpContext;

#[map]
static TARGET_FRAGS: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
static TARGET_LINEAR: ProgramArray = ProgramArray::with_max_entries(1, 0);

#[xdp(frags)]
fn drive_frags(ctx: XdpContext) -> u32 {
    driver::drive(&ctx, &TARGET_FRAGS);
    XDP_ABORTED
}

#[xdp]
fn drive_linear(ctx: XdpContext) -> u32 {
    driver::drive(&ctx, &TARGET_LINEAR);
    XDP_ABORTED
}

#[xdp(frags)]
fn drop_frags(_: XdpContext) -> u32 {
    XDP_DROP
}

#[xdp]
fn drop_linear(_: XdpContext) -> u32 {
    XDP_DROP
}

#[xdp(frags)]
fn baseline(ctx: XdpContext) -> u32 {
    baseline::limit(&ctx)
}

/// The packet's bytes from `offset`, if they hold a `T`. The pointer may be unaligned.
#[inline(always)]
fn field<T>(ctx: &XdpContext, offset: usize) -> Option<*mut T> {
    let start = ctx.data() + offset;
    (start + size_of::<T>() <= ctx.data_end()).then_some(start as *mut T)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
