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
    case::Case,
    maps::{self, CALLEES, NAMES},
};

#[repr(C)]
pub struct Line {
    limited: SourceKey,
    action: u32,
    is_due: u32,
}

/// Notes that the case's source has started to be limited, if the budget allows a line.
#[inline(always)]
pub fn note_limited(case: &mut Case, bank: &Bank) {
    let Some(state) = maps::state() else { return };
    if Bucket(&bank.log_budget).take(&state.log_budget, 1, case.clock.now).is_ok() {
        (case.line.limited, case.line.is_due) = (case.key, 1);
    } else {
        state.lines_left_out.add(1);
    }
}

/// Ends the program in the logger if a line is due. That fails when no daemon runs to read it.
#[inline(always)]
pub fn finish(ctx: &XdpContext, line: &mut Line, action: u32) -> u32 {
    if core::intrinsics::unlikely(line.is_due != 0) {
        (line.action, line.is_due) = (action, 0);
        // SAFETY: nothing here needs dropping when the call does not return.
        unsafe { CALLEES.tail_call(ctx, Callee::Logger as u32) };
    }
    action
}

#[xdp(frags)]
pub fn ratelimit_log(_: XdpContext) -> u32 {
    let Some(Case { line, .. }) = maps::case() else { return xdp_action::XDP_PASS };
    write(&line.limited);
    line.action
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
