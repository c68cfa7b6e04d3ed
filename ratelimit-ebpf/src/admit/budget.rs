//! Each rule's budget for new sources.

use core::intrinsics::unlikely;

use ratelimit_common::{
    meter::Bucket,
    policy::{Priority, Rule},
    shared::Word,
    state::RuleState,
    time::SECOND,
};

use crate::{context::Context, maps, report::events};

/// A flood is over once nobody has been refused for this long.
const FLOOD: u64 = 3 * SECOND;

#[inline(always)]
pub fn is_flooded(cx: &Context, state: &RuleState) -> bool {
    cx.clock.now() < state.flood_until.get()
}

/// Whether new sources come slowly. This notices a flood long before it has used up the budget.
#[inline(always)]
pub fn is_calm(cx: &Context, rule: &Rule) -> bool {
    let (Some(bank), Some(state)) = (cx.bank(), maps::state()) else { return false };
    let (budget, state) = (Bucket(bank.meter(rule.new_sources)), state.rule(rule.id.slot()));
    !rule.has_budget()
        || (!is_flooded(cx, state)
            && budget.is_nearly_full(&state.budgets.first_try, cx.clock.now()))
}

/// Tells whether a new source gets in. If not, the rule is in a flood.
#[inline(always)]
pub fn take(
    cx: &Context,
    rule: &Rule,
    state: &RuleState,
    priority: Priority,
    has_come_back: bool,
) -> bool {
    let Some(bank) = cx.bank() else { return false };
    let (budget, budgets) = (Bucket(bank.meter(rule.new_sources)), &state.budgets);
    budgets.restart_for(budget.0.version);
    let is_admitted = if take_token(cx, budget, &budgets.first_try) {
        true
    } else if unlikely(priority == Priority::Expected || cx.packet.service.is_urgent()) {
        take_token(cx, budget, &budgets.retry)
    } else {
        // A flood that repeats its addresses must leave something for those above.
        has_come_back && budget.take_from_upper_half(&budgets.retry, 1, cx.clock.now()).is_ok()
    };
    if !is_admitted {
        note_refusal(cx, state);
    }
    is_admitted
}

/// A stale clock delays a token by at most a tick, which does no harm to a budget.
#[inline(always)]
fn take_token(cx: &Context, budget: Bucket, word: &Word) -> bool {
    if unlikely(budget.is_full(word, cx.clock.now())) {
        cx.clock.precise();
    }
    budget.take(word, 1, cx.clock.now()).is_ok()
}

#[inline(always)]
fn note_refusal(cx: &Context, state: &RuleState) {
    let now = cx.clock.now();
    let left = now.until(state.flood_until.get());
    // All CPUs read this line, so it is written only now and then.
    if unlikely(left < FLOOD - FLOOD / 16) {
        state.flood_until.set(now.plus(FLOOD));
        if left == 0 {
            state.flood_since.set(now);
            events::send_flood_started();
        }
    }
}

/// For `status`, which shows it for long enough to be seen.
#[inline(always)]
pub fn note_table_full(cx: &Context, state: &RuleState) {
    const SHOWN: u64 = 60 * SECOND;
    if cx.clock.now().until(state.table_full_until.get()) < SHOWN - SECOND {
        state.table_full_until.set(cx.clock.now().plus(SHOWN));
    }
}
