//! Holds a packet to a rule's limits: the source's own, then its network's, then the total.
//! What a later one refuses is given back to the earlier ones.

mod admission;
mod advance;
mod charge;
pub mod records;
mod shared;

use core::intrinsics::{likely, unlikely};

use aya_ebpf::bindings::xdp_md;
use ratelimit_common::{
    meter::{Bucket, Meter, Wait},
    outcome::{Reason, Verdict},
    policy::{Bank, MeterId, OverrideNode, Rule, TableSlot, Terms},
    state::{Buckets, Kind, Record, SourceKey, Tier},
    time::Moment,
};

use self::charge::Charge;
use crate::{
    cache::fill::{Hold, LONGEST_HOLD_ON_PROBATION, settle},
    case::Case,
    decide::bans::strike,
    maps::{self, Words},
    report::log,
};

#[inline(always)]
pub fn apply(ctx: *mut xdp_md, case: &mut Case, bank: &Bank, position: u32) -> Verdict {
    let rule = bank.rule(position);
    let terms = terms(case, bank, rule, position);
    let meters = terms.meters;
    let shared = rule.network != MeterId::NONE || meters.total != MeterId::NONE;
    if meters.packets == MeterId::NONE && meters.bytes == MeterId::NONE && !shared {
        return Verdict::PASS;
    }
    case.key = SourceKey::new(rule.id, case.packet.family, case.packet.source, terms.prefix);
    let Some((record, tier)) = admission::admit(case, bank, rule, terms.standing) else {
        let spared = case.is_let_in != 0 || case.is_own_connection_in_flood(ctx);
        return if spared { Verdict::PASS } else { Verdict::drop(Reason::NewSource) };
    };
    case.on_probation = tier as u8;
    let (packets, bytes) = (bank.meter(meters.packets), bank.meter(meters.bytes));
    let unused = settle(case, record);
    if unused != 0 {
        advance::refund(case, packets, record, unused);
    }
    if !restart(case, &record.buckets, Buckets::version_of(packets, bytes)) {
        return Verdict::PASS;
    }
    // Tokens are taken in advance only from a source's sole limit, and only if it sends fast.
    let sole = !(bytes.is_set() || shared);
    let batches = packets.has_batches()
        && sole
        && (case.is_settled != 0
            || !Bucket(packets).is_full(&record.buckets.first, case.clock.now));
    let packets = Charge::new(packets, &record.buckets.first, Kind::PacketCells, 1);
    let bytes = Charge::new(bytes, &record.buckets.second, Kind::ByteCells, case.packet.len);
    let verdict = if let Err(wait) = packets.take(case) {
        hold(case, Reason::Rate, packets.meter, wait)
    } else if let Err(wait) = bytes.take(case) {
        packets.refund(case);
        let verdict = hold(case, Reason::Bandwidth, bytes.meter, wait);
        case.hold.min_len = case.packet.len;
        verdict
    } else if unlikely(shared) {
        let verdict = shared::charge(case, position, meters.total, record);
        if verdict.drops() {
            packets.refund(case);
            bytes.refund(case);
        }
        verdict
    } else {
        Verdict::PASS
    };

    let bans = rule.strikes != MeterId::NONE;
    if likely(!verdict.drops()) {
        let mut ahead = if batches { advance::prepay(case, packets.meter, record) } else { 0 };
        if case.was_dropped != 0 && ahead == 0 && !bans {
            ahead = advance::hold_if_spent(case, packets.meter, record, sole);
        }
        record.passed.add(1 + u64::from(ahead));
    } else if case.is_own_connection(ctx) {
        record.passed.add(1);
        case.has_hold = 0;
        return Verdict::PASS;
    } else {
        note_drop(case, bank, record, verdict);
        if bans && verdict.is_by_own_limit() {
            // Each of these drops counts towards the ban, so none may be cached.
            case.has_hold = 0;
            strike(case, bank, position);
        }
    }
    if unlikely(case.tier() == Tier::Probation) {
        case.hold.nanos = case.hold.nanos.min(LONGEST_HOLD_ON_PROBATION);
    }
    verdict
}

#[inline(always)]
fn terms(case: &mut Case, bank: &Bank, rule: &Rule, position: u32) -> Terms {
    let now = case.clock.now;
    let mut terms = Terms::of_rule(rule, case.packet.family, case.packet.source, now);
    if unlikely(case.overrides != 0) {
        let slot = bank.entries_slot;
        let at = find_override(slot.0, case.overrides, position, now.0);
        if at != 0
            && let Some(words) = Words::of(slot)
        {
            terms.override_with(&words, at);
        }
    }
    case.terms_until = terms.until;
    terms
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_override(slot: u32, first: u32, position: u32, now: u64) -> u32 {
    Words::of(TableSlot(slot))
        .map_or(0, |words| OverrideNode::find(&words, first, position, Moment(now)))
}

/// Refills buckets whose limit has changed. A packet that the change overtook must not turn
/// them back, and gets `false`: under its own policy it would have found them full.
#[inline(always)]
fn restart(case: &Case, buckets: &Buckets, version: u32) -> bool {
    if unlikely(buckets.version.get() != version) {
        if maps::control().is_none_or(|control| control.generation.get() != case.generation) {
            return false;
        }
        buckets.restart_for(version);
    }
    true
}

#[inline(always)]
fn hold(case: &mut Case, reason: Reason, meter: &Meter, Wait(nanos): Wait) -> Verdict {
    // Rounding up is safe only for a source that is known to be over its limit.
    let overrun = case.was_dropped & u8::from(meter.tolerates_a_late_tick());
    case.leave(Hold { nanos, overrun, ..Hold::longest(reason) })
}

#[inline(always)]
fn note_drop(case: &mut Case, bank: &Bank, record: &Record, verdict: Verdict) {
    record.dropped.add(1);
    record.last_drop.update(verdict);
    if verdict.is_by_own_limit() && unlikely(record.starts_being_limited(case.clock.now)) {
        log::note_limited(case, bank);
    }
}
