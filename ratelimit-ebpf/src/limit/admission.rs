//! Finds a source's record, or decides whether a stranger gets one.

use core::intrinsics::{likely, unlikely};

use ratelimit_common::{
    hash::position,
    meter::{Bucket, Meter},
    opaque::element,
    policy::{Bank, Rule, Standing},
    shared::Word,
    state::{Birth, Epoch, Record, RuleState, Sieve, SourceKey, State, Tier},
    time::{Moment, SECOND},
};

use super::records;
use crate::{
    case::Case,
    clock::Clock,
    maps::{self, SIEVE, setting},
    report::events,
};

/// A flood is over once nobody has been refused for this long.
const FLOOD: u64 = 3 * SECOND;
/// A source that comes back after so many packets gets off probation sooner than a stranger.
const PROVEN: u64 = 1;
/// During a flood it takes more, and room in the table.
const PROVEN_IN_A_FLOOD: u64 = 4;

/// Named sources are few, and are let in whatever the budget says.
#[inline(always)]
pub fn admit(
    case: &mut Case,
    bank: &Bank,
    rule: &Rule,
    standing: Standing,
) -> Option<(&'static Record, Tier)> {
    (case.is_let_in, case.is_expected) = (0, (standing == Standing::Expected).into());
    let state = maps::state()?;
    let rule_state = state.rule(rule.id.slot());
    let flood = case.clock.now < rule_state.flood_until.get();
    let budget = bank.meter(rule.new_sources);
    let budgeted = budget.is_set() && standing != Standing::Named;

    let mut came_back = false;
    if unlikely(flood) && budgeted && !case.slot.has_entry() {
        let sieve = sieve(state, &case.key)?;
        came_back = sieve.is_recent();
        if !came_back && !sieve.is_known(Epoch::at(case.clock.now)) {
            if !take_budget(case, budget, rule_state, false) {
                return refuse(&sieve, rule_state, case.clock.now);
            }
            // The sieve forgets a source that is idle for long, but its record must still hold.
            return settle_in(case, flood, budgeted);
        }
    }
    match records::find(case.key) {
        Some((record, Tier::Established)) => {
            keep_known(state, record, &case.key, case.clock.now);
            Some((record, Tier::Established))
        }
        None if budgeted && !take_budget(case, budget, rule_state, came_back) => {
            refuse(&sieve(state, &case.key)?, rule_state, case.clock.now)
        }
        _ => settle_in(case, flood, budgeted),
    }
}

#[inline(always)]
fn settle_in(case: &mut Case, flood: bool, budgeted: bool) -> Option<(&'static Record, Tier)> {
    case.is_let_in = 1;
    // SAFETY: the pointer is valid for the call.
    unsafe { place_source(case, flood.into(), budgeted.into()) };
    records::find(case.key)
}

/// Gives a source that has been let in a record in the table that it has earned.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn place_source(case: *mut Case, flood: u32, budgeted: u32) -> u32 {
    // SAFETY: the verifier lets only null or a whole `Case` in.
    let case = unsafe { case.as_mut() };
    case.and_then(|case| place(case, flood != 0, budgeted != 0)).is_some().into()
}

#[inline(always)]
fn place(case: &mut Case, flood: bool, budgeted: bool) -> Option<()> {
    let (state, now) = (maps::state()?, case.clock.now);
    let found = records::find(case.key);
    if let Some((record, Tier::Established)) = found {
        keep_known(state, record, &case.key, now);
        return Some(());
    }
    let has_room = state.inserted[Tier::Established as usize].get() < setting!(free_room).into();
    let packets = found.map_or(0, |(record, _)| record.passed.get() + record.dropped.get());
    let proven = packets >= if flood { PROVEN_IN_A_FLOOD } else { PROVEN };
    let established = if !budgeted {
        true
    } else if flood {
        has_room && proven
    } else {
        let budget = element(&maps::bank(case.generation)?.eviction_budgets, proven);
        has_room || take(budget, element(&state.eviction_budgets, proven), &mut case.clock)
    };
    if established {
        let record = records::place(case.key, Tier::Established)?;
        set_birth(record, now);
        record.marked_in.set(Epoch::at(now).previous());
        keep_known(state, record, &case.key, now);
    } else {
        sieve(state, &case.key)?.note_recent();
        if found.is_none() {
            set_birth(records::place(case.key, Tier::Probation)?, now);
        }
    }
    Some(())
}

#[inline(always)]
fn set_birth(record: &Record, now: Moment) {
    if record.buckets.born.get() == Birth::UNSET {
        record.buckets.born.set(Birth::at(now));
    }
}

#[inline(always)]
fn take_budget(case: &mut Case, budget: &Meter, state: &RuleState, came_back: bool) -> bool {
    let budgets = &state.newcomers;
    budgets.restart_for(budget.version);
    if take(budget, &budgets.first, &mut case.clock) {
        true
    } else if unlikely(case.is_expected != 0 || case.packet.service.is_urgent()) {
        take(budget, &budgets.second, &mut case.clock)
    } else {
        // A flood that repeats its addresses must leave something for those above.
        came_back && Bucket(budget).take_from_upper_half(&budgets.second, case.clock.now).is_ok()
    }
}

/// An early time can only delay a token by a tick, which does no harm to a budget.
#[inline(always)]
fn take(budget: &Meter, word: &Word, clock: &mut Clock) -> bool {
    if unlikely(Bucket(budget).is_full(word, clock.now)) {
        clock.precise();
    }
    Bucket(budget).take(word, 1, clock.now).is_ok()
}

#[inline(always)]
fn refuse<T>(sieve: &Sieve, state: &RuleState, now: Moment) -> Option<T> {
    sieve.note_recent();
    let left = now.until(state.flood_until.get());
    if unlikely(left < FLOOD - FLOOD / 16) {
        state.flood_until.set(now.plus(FLOOD));
        if left == 0 {
            state.flood_since.set(now);
            events::send_flood_started();
        }
    }
    None
}

#[inline(always)]
fn keep_known(state: &State, record: &Record, key: &SourceKey, now: Moment) {
    let epoch = Epoch::at(now);
    if likely(record.marked_in.get() == epoch) {
        return;
    }
    if let Some(sieve) = sieve(state, key) {
        sieve.mark_known(epoch);
        record.marked_in.set(epoch);
    }
}

#[inline(always)]
fn sieve(state: &State, key: &SourceKey) -> Option<Sieve<'static>> {
    let hash = key.hash(state.sieve_seed.get());
    Some(Sieve { line: SIEVE.get(position(hash, setting!(sieve_lines)))?, hash })
}
