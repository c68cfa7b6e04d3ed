//! Log lines, at a bounded rate.
//!
//! They are written by a second program, which the filter ends in by a tail call. In one program
//! with the filter, aya-log's code makes some verifiers take thirty times as long.

use aya_ebpf::{bindings::xdp_action, macros::xdp, programs::XdpContext};
use aya_log_ebpf::info;
use ratelimit_common::{
    address::{Address, Family},
    meter::Bucket,
    policy::Bank,
    settings::Callee,
    state::SourceKey,
};

use crate::{
    clock,
    context::{self, Context},
    maps::{self, CALLEES, NAMES},
};

/// Has a line written that `source` has started to be limited, if the budget allows one.
#[inline(always)]
pub fn note_limited(cx: &Context, bank: &Bank, source: &SourceKey) {
    let Some(state) = maps::state() else { return };
    if Bucket(&bank.log_budget).take(&state.log_budget, 1, cx.clock.now()).is_ok() {
        cx.log.source.set(*source);
        cx.log.is_due.set(1);
    } else {
        state.lines_left_out.add(1);
    }
}

/// Ends the program in the logger if a line is due. That fails when no daemon runs to read it.
#[inline(always)]
pub fn finish(ctx: &XdpContext, cx: &Context, action: u32) -> u32 {
    if core::intrinsics::unlikely(cx.log.is_due.get() != 0) {
        cx.log.is_due.set(0);
        cx.log.action.set(action);
        // SAFETY: nothing here needs dropping when the call does not return.
        unsafe { CALLEES.tail_call(ctx, Callee::Logger as u32) };
    }
    action
}

#[xdp(frags)]
pub fn ratelimit_log(_: XdpContext) -> u32 {
    let Some(cx) = context::of_cpu(clock::cpu_and_tick().0) else { return xdp_action::XDP_PASS };
    write(&cx.log.source.get());
    cx.log.action.get()
}

#[inline(always)]
fn write(key: &SourceKey) -> Option<()> {
    let name = &NAMES.get(key.rule().slot().0.into())?.name;
    // SAFETY: the daemon writes only UTF-8 and NULs, and the bytes are merely copied here.
    let name = unsafe { core::str::from_utf8_unchecked(name) };
    let (Address { high, low }, prefix) = (key.address(), key.prefix());
    if key.family() == Family::IPV4 {
        info!((), "{:i}/{} is over its limit in rule {}", (high >> 32) as u32, prefix, name);
    } else {
        let address: [u8; 16] = bytemuck::cast([high.to_be(), low.to_be()]);
        info!((), "{:i}/{} is over its limit in rule {}", address, prefix, name);
    }
    Some(())
}
