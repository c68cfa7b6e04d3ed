//! A packet that matches a dry rule gets two verdicts: that rule's, and the enforcing one's.
//! Each has a cache entry of its own, which the fast path does not know.

use aya_ebpf::bindings::xdp_md;
use ratelimit_common::outcome::{CounterId, Effect};

use crate::{
    cache::{Fingerprint, consult::consult, fill::remember},
    case::Case,
    maps,
    report::counters,
};

/// Moves the case on to its next rule's entry, and returns what that holds.
#[inline(always)]
pub fn recall(ctx: *mut xdp_md, case: &mut Case) -> Option<CounterId> {
    if case.slot.is_unknown() {
        return None;
    }
    case.forget_entry();
    consult(ctx, case, Some(Fingerprint::after(&case.slot)))
}

/// Caches the dry rule's hold, if it has left one.
#[inline(always)]
pub fn keep(case: &mut Case) {
    // SAFETY: the pointer is valid for the call.
    unsafe { keep_dry_verdict(case) };
}

#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn keep_dry_verdict(case: *mut Case) -> u32 {
    // SAFETY: the verifier lets only null or a whole `Case` in.
    let Some(case) = (unsafe { case.as_mut() }) else { return 0 };
    remember(case, CounterId::new(case.trial.rule(), case.hold.verdict, Effect::WouldDrop));
    case.has_hold = 0;
    1
}

/// A packet that only the dry rule would drop is counted under that rule.
#[inline(always)]
pub fn conclude(case: &Case, enforced: CounterId) -> CounterId {
    if !case.trial.is_drop() {
        return enforced;
    } else if !enforced.is_drop() {
        return case.trial;
    }
    let too = CounterId::new(case.trial.rule(), case.trial.verdict(), Effect::WouldDropToo);
    counters::count(maps::cpu(), too, case.packet.len);
    enforced
}
