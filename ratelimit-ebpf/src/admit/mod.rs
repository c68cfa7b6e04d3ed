//! Finds a source's record, or decides whether a new source gets one.

mod budget;
mod table;

use core::intrinsics::{likely, unlikely};

use ratelimit_common::{
    hash::position,
    meter::LEASE_LIFE,
    opaque::checked,
    policy::{Priority, Rule},
    state::{AdmissionFilter, Rank, Record, RecordId, Retention, Ring, Tier},
};

pub use self::table::tier;
use crate::{
    context::Context,
    maps::{self, ADMISSION, setting},
    records::{self, Limit},
};

/// During a flood, a source leaves probation after so many packets, if the main ring has room.
const PACKETS_TO_LEAVE_PROBATION: u64 = 4;

/// Looks for room in the main ring, which may be half full of records that are never evicted.
const TRIES_OUTSIDE_A_SURGE: u32 = 4;

/// `None` if the source is refused. `is_cached` says that it had a record a moment ago.
#[inline(always)]
pub fn source(
    cx: &Context,
    rule: &Rule,
    limit: &Limit,
    is_cached: impl FnOnce() -> bool,
) -> Option<&'static Record> {
    let state = maps::state()?.rule(rule.id.slot());
    let needs_budget = || rule.has_budget() && limit.priority != Priority::Named;
    let (mut may_have_record, mut has_come_back) = (true, false);
    if unlikely(budget::is_flooded(cx, state)) && needs_budget() && !is_cached() {
        let filter = filter(limit.id)?;
        has_come_back = filter.is_recent();
        may_have_record = has_come_back || filter.is_known(cx.clock.coarse().epoch());
    }
    if likely(may_have_record)
        && let Some(record) = records::find(limit.id)
    {
        return Some(record);
    }
    if needs_budget() && !budget::take(cx, rule, state, limit.priority, has_come_back) {
        filter(limit.id)?.mark_recent();
        return None;
    }
    // The filter forgets a source that is idle for long, so it may have a record after all.
    add_record(cx, rule, limit);
    records::find(limit.id)
}

/// The record of an admitted source's network, which needs no budget of its own.
#[inline(always)]
pub fn network(cx: &Context, rule: &Rule, limit: &Limit) -> Option<&'static Record> {
    records::find(limit.id).or_else(|| {
        add_record(cx, rule, limit);
        records::find(limit.id)
    })
}

/// Does nothing if the record exists, or if the table is full of offenders.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_record(cx: &Context, rule: &Rule, limit: &Limit) -> u32 {
    let (Some(cx), Some(rule), Some(limit)) = (checked(cx), checked(rule), checked(limit)) else {
        return 0;
    };
    if records::find(limit.id).is_some() {
        return 1;
    }
    let is_added = table::put(cx, limit, Ring::MAIN, may_displace(cx, rule, limit, 1, false))
        || table::put(cx, limit, Ring::PROBATION, Rank::PROTECTED)
        || table::put(cx, limit, Ring::reserve(rule.id.slot()), Rank::PROTECTED)
        || (budget::is_calm(cx, rule) && table::put(cx, limit, Ring::MAIN, Rank::CLIENT));
    if !is_added && let Some(state) = maps::state() {
        budget::note_table_full(cx, state.rule(rule.id.slot()));
    } else if filter(limit.id).is_some_and(|filter| filter.is_recent())
        && let Some(record) = records::find(limit.id)
    {
        record.retain_as(Retention::CAME_BACK);
    }
    is_added.into()
}

/// Call at the end of each visit to a record, when the packet is counted in it.
#[inline(always)]
pub fn note_visit(cx: &Context, rule: &Rule, limit: &Limit, record: &Record) {
    let (last_seen, now) = (record.last_seen.get(), cx.clock.coarse());
    record.last_seen.update(now);
    if unlikely(tier(record) != Tier::Main || last_seen.epoch() != now.epoch())
        || unlikely(record.packets_seen() == 1)
    {
        let is_new_second = last_seen.second() != now.second();
        keep_record(cx, rule, limit, record, is_new_second.into());
    }
}

/// Moves the record off probation if it has earned that, and keeps it in the admission filter.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn keep_record(
    cx: &Context,
    rule: &Rule,
    limit: &Limit,
    record: &Record,
    is_new_second: u32,
) -> u32 {
    let (Some(cx), Some(rule), Some(limit), Some(record)) =
        (checked(cx), checked(rule), checked(limit), checked(record))
    else {
        return 0;
    };
    let (packets, dropped) = (record.packets_seen(), record.dropped.get());
    // Looking for room takes several lookups, so it is not done for each packet.
    let has_risen = (2..=PACKETS_TO_LEAVE_PROBATION).contains(&packets);
    if tier(record) != Tier::Main && (has_risen || is_new_second != 0) {
        // Under a burst of one, a flood that sends each address twice is dropped too.
        let is_offender = packets >= Rank::CLIENT_PACKETS
            && dropped != 0
            && record.last_drop.get().is_by_own_limit();
        let below = may_displace(cx, rule, limit, packets, is_offender);
        let tries = if below > Rank::ONE_PACKET { TRIES_OUTSIDE_A_SURGE } else { 1 };
        for _ in 0..tries {
            if table::put(cx, limit, Ring::MAIN, below) {
                break;
            }
        }
    }
    let Some(filter) = filter(limit.id) else { return 0 };
    // A client on probation must find its record during a flood too, and so must an offender.
    if tier(record) == Tier::Main || packets >= Rank::CLIENT_PACKETS {
        filter.mark_known(cx.clock.coarse().epoch());
    } else {
        filter.mark_recent();
    }
    1
}

/// A source may take the place of a record in the main ring whose rank is below the result.
#[inline(always)]
fn may_displace(cx: &Context, rule: &Rule, limit: &Limit, packets: u64, is_offender: bool) -> Rank {
    if limit.priority == Priority::Named {
        Rank::PROTECTED
    } else if !budget::is_calm(cx, rule) {
        if packets >= PACKETS_TO_LEAVE_PROBATION { Rank::ONE_PACKET } else { Rank::FREE }
    } else if is_offender {
        Rank::PROTECTED
    } else {
        Rank(packets.min(Rank::CLIENT_PACKETS) as u32)
    }
}

/// Whether the source is likely to use a lease before that expires.
#[inline(always)]
pub fn is_busy(cx: &Context, record: &Record) -> bool {
    tier(record) == Tier::Main
        && record.packets_seen() >= Rank::CLIENT_PACKETS
        && record.last_seen.get().nanos_until(cx.clock.coarse()) <= 2 * LEASE_LIFE as i64
}

#[inline(always)]
fn filter(id: RecordId) -> Option<AdmissionFilter<'static>> {
    Some(AdmissionFilter { line: ADMISSION.get(position(id.0, setting!(admission_lines)))?, id })
}
