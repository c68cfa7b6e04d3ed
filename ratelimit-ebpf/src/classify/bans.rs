//! Looks a source up among the bans, once for each prefix length that is in use.

use ratelimit_common::{
    opaque::{checked, checked_mut},
    outcome::{Reason, Verdict},
    policy::{Generation, RuleId},
    state::SourceKey,
};

use super::{Class, is_gateway};
use crate::{
    context::Context,
    maps::{self, BANS},
};

const LONGEST_PREFIX: u32 = 128;
const DONE: u32 = LONGEST_PREFIX + 1;

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_ban(cx: &Context, class: &mut Class) -> u32 {
    let (Some(cx), Some(class)) = (checked(cx), checked_mut(class)) else { return 0 };
    let mut prefix = next_prefix(cx, 0);
    for _ in 0..=LONGEST_PREFIX {
        if prefix >= DONE {
            break;
        }
        prefix = try_ban_prefix(cx, class, prefix);
    }
    1
}

/// Returns the next prefix length to try.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn try_ban_prefix(cx: &Context, class: &mut Class, prefix: u32) -> u32 {
    let (Some(cx), Some(class)) = (checked(cx), checked_mut(class)) else { return DONE };
    let key = SourceKey::new(RuleId::NONE, cx.packet.family, cx.packet.source, prefix as u8);
    // SAFETY: the map is preallocated, so the memory stays a ban even if it is evicted.
    if let Some(ban) = unsafe { BANS.get(key) }
        && !cx.clock.has_passed(ban.until)
        && ban.applies(cx.clock.now(), cx.generation.has(Generation::DRY_RUN))
    {
        if cx.bank().is_some_and(|bank| !is_gateway(cx, bank)) {
            class.finish(Verdict::drop(Reason::Banned), ban.until, prefix as u8);
        }
        return DONE;
    }
    next_prefix(cx, prefix + 1)
}

#[inline(always)]
fn next_prefix(cx: &Context, from: u32) -> u32 {
    maps::state().and_then(|state| state.bans.next_prefix(cx.packet.family, from)).unwrap_or(DONE)
}
