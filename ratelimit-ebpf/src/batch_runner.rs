//! Hands a simulation's packets to the filter, a batch for each system call. A running limiter
//! never loads this program.
//!
//! A tail call from within a function returns to that function's caller, so one run can call the
//! filter many times. A repeated test run could too, but the kernel patches its XDP dispatcher
//! before and after one, which takes milliseconds, and a signal ends it early.

use aya_ebpf::{
    bindings::{xdp_action::XDP_ABORTED, xdp_md},
    helpers::{bpf_xdp_adjust_tail, bpf_xdp_get_buff_len, bpf_xdp_store_bytes},
    macros::xdp,
    programs::XdpContext,
};
use ratelimit_common::{
    opaque::opaque,
    settings::{Callee, TestInput},
};

use crate::maps::{CALLEES, TEST_INPUTS};

/// Returns how many packets were judged.
#[xdp(frags)]
pub fn ratelimit_batch(ctx: XdpContext) -> u32 {
    for judged in 0..TestInput::BATCH {
        if judge(ctx.ctx, judged + 1).is_none() {
            return judged;
        }
    }
    TestInput::BATCH
}

#[inline(always)]
fn judge(ctx: *mut xdp_md, index: u32) -> Option<()> {
    let (current, next) = (TEST_INPUTS.get(0)?, TEST_INPUTS.get(index)?);
    replace_frame(ctx, next)?;
    current.now.set(next.now.get());
    current.tick.set(next.tick.get());
    current.cpu.set(next.cpu.get());
    current.frame_len.set(next.frame_len.get());
    current.connection.set(next.connection.get());
    // SAFETY: the context is the kernel's.
    let action = unsafe { call_filter(ctx) };
    (action != XDP_ABORTED).then(|| next.counter.set(current.counter.get()))
}

#[inline(always)]
fn replace_frame(ctx: *mut xdp_md, input: &TestInput) -> Option<()> {
    // One less, so that a single comparison gives the verifier both bounds.
    let last = opaque(u64::from(input.head_len.get()).wrapping_sub(1));
    if last >= TestInput::LONGEST_HEAD as u64 {
        return None;
    }
    let len = opaque(last) as u32 + 1;
    // SAFETY: the context is the kernel's, and the helper only reads `len` bytes of the head.
    let replaced = unsafe {
        bpf_xdp_adjust_tail(ctx, len as i32 - bpf_xdp_get_buff_len(ctx) as i32) == 0
            && bpf_xdp_store_bytes(ctx, 0, input.head.as_ptr().cast_mut().cast(), len) == 0
    };
    replaced.then_some(())
}

/// Returns the filter's action.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn call_filter(ctx: *mut xdp_md) -> u32 {
    // SAFETY: nothing here needs dropping when the call does not return.
    unsafe { CALLEES.tail_call(&XdpContext::new(ctx), Callee::Filter as u32) };
    // Otherwise the compiler would assume that this is the only possible result.
    opaque(XDP_ABORTED.into()) as u32
}
