//! The limits that sources share: their network's, and the rule's total. Each has a cache entry of
//! its own, and goes to its record only when that does not decide.

use core::intrinsics::{likely, unlikely};

use bytemuck::Zeroable;
use ratelimit_common::{
    meter::Bucket,
    opaque::checked,
    outcome::{CounterId, Reason, Verdict},
    policy::{MeterId, Rule, RuleSlot},
    state::{CacheEntry, Flags, Probe, Record, Retention, RuleState, SourceKey, Tag},
    time::{CoarseMoment, SECOND},
};

use super::{Judgement, account::Account};
use crate::{
    admit,
    cache::{self, fill},
    context::{Context, Level},
    maps,
    parse::Headers,
    records::{self, Limit},
};

/// A surge is over once the total has refused nothing for this long.
const SURGE: u64 = SECOND;

/// Which shared limits a source's packets meet, and whether that is settled, so that it may be
/// cached. It is not while a new source can still become one that was there before a surge.
#[inline(always)]
pub fn flags(cx: &Context, rule: &Rule, total: MeterId, source: &Record) -> (Flags, bool) {
    let network = Flags::NETWORK.when(rule.network != MeterId::NONE);
    if likely(total == MeterId::NONE) {
        return (network, true);
    }
    let Some(state) = maps::state().map(|state| state.rule(rule.id.slot())) else {
        return (network, false);
    };
    let is_latecomer = !source.first_seen.get().is_well_before(state.calm_at.get());
    let flags = network.with(Flags::TOTAL).with(Flags::LATECOMER.when(is_latecomer));
    (flags, !is_latecomer || cx.clock.now() < state.surge_until.get())
}

/// Charges the packet to the limits in `flags`, or to none of them.
#[inline(always)]
pub fn charge(cx: &Context, rule: RuleSlot, flags: Flags) -> CounterId {
    CounterId::from_bits(charge_shared(cx, rule.0.into(), bytemuck::cast::<_, u8>(flags).into()))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn charge_shared(cx: &Context, rule: u32, flags: u32) -> u32 {
    checked(cx)
        .map_or(0, |cx| charge_both(cx, RuleSlot(rule as u16), bytemuck::cast(flags as u8)).bits())
}

#[inline(always)]
fn charge_both(cx: &Context, rule: RuleSlot, flags: Flags) -> CounterId {
    let Some(control) = maps::control() else { return CounterId::passed(rule) };
    let rule = control.bank(cx.generation).rule_in(rule);
    let mut network = Judgement::new(CounterId::passed(rule.id.slot()), Flags::NONE);
    if flags.has(Flags::NETWORK) {
        let now = (cx.cpu, cx.clock.tick());
        let probe = cache::probe(cache::place_of_network(
            cx.packet.source(),
            rule,
            (control, cx.generation),
            now,
        ));
        network = match cache::entry(probe.found) {
            Some(entry) if entry.is_live(probe.tag) && cx.is_decided_by(entry) => {
                Judgement::by(probe.found)
            }
            _ => visit_network(cx, rule, &probe),
        };
    }
    // The drops are counted in the source's entry, not in these.
    let entry = cache::entry(network.entry);
    let mut counter = entry.map_or(network.counter, |entry| entry.counter.get());
    if !counter.is_drop() {
        if flags.has(Flags::TOTAL) {
            counter = total(cx, rule, flags.has(Flags::LATECOMER)).unwrap_or(counter);
        }
        match entry {
            Some(entry) if !counter.is_drop() => _ = entry.pass(cx.packet.len),
            None if counter.is_drop() && flags.has(Flags::NETWORK) => _ = refund_network(cx),
            _ => {}
        }
    }
    counter
}

#[inline(always)]
fn network_key(cx: &Context, rule: &Rule) -> SourceKey {
    let (family, source) = (cx.packet.family, cx.packet.source);
    SourceKey::new(rule.id, family, source, rule.network_prefix[family.index()]).for_network_limit()
}

#[inline(always)]
fn visit_network(cx: &Context, rule: &Rule, probe: &Probe) -> Judgement {
    let limit = cx.set_limit(Level::Network, Limit::new(network_key(cx, rule), rule.network));
    let Some(record) = admit::network(cx, rule, limit) else {
        return Judgement::new(
            cx.rule_counter(rule, Verdict::drop(Reason::NewSource)),
            Flags::NONE,
        );
    };
    let index =
        if admit::is_busy(cx, record) { fill::claim(cx, probe, &limit.key) } else { probe.found };
    let judgement =
        charge_network(cx, rule, record, bytemuck::cast(index), bytemuck::cast(probe.tag));
    admit::note_visit(cx, rule, limit, record);
    bytemuck::cast(judgement)
}

/// Returns a [`Judgement`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn charge_network(
    cx: &Context,
    rule: &Rule,
    record: &Record,
    index: u32,
    tag: u64,
) -> u64 {
    let (Some(cx), Some(rule), Some(record)) = (checked(cx), checked(rule), checked(record)) else {
        return 0;
    };
    let Some(account) =
        cx.bank().map(|bank| Account::new(cx, bank, cx.limit(Level::Network), record))
    else {
        return 0;
    };
    let (index, refused) =
        (bytemuck::cast(index), cx.rule_counter(rule, Verdict::drop(Reason::Network)));
    let (counter, is_leased) = visit(account, refused, cache::entry(index), bytemuck::cast(tag));
    if record.passed.get() >= account.packets.burst() {
        record.retain_as(Retention::SPENT_BURST);
    }
    bytemuck::cast(if is_leased {
        Judgement::by(index)
    } else {
        Judgement::new(counter, Flags::NONE)
    })
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn refund_network(cx: &Context) -> u32 {
    let Some(cx) = checked(cx) else { return 0 };
    let limit = cx.limit(Level::Network);
    let (Some(bank), Some(record)) = (cx.bank(), records::find(limit.id)) else { return 0 };
    Bucket(bank.meter(limit.packets)).refund(&record.packets, cx.packet.charge.packets);
    1
}

#[inline(always)]
fn total(cx: &Context, rule: &Rule, is_latecomer: bool) -> Option<CounterId> {
    let (tag, entry) =
        cache::total(rule.id.slot(), is_latecomer, cx.generation, (cx.cpu, cx.clock.tick()))?;
    Some(if unlikely(!entry.is_live(tag) || !cx.is_decided_by(entry)) {
        CounterId::from_bits(visit_total(cx, rule, entry, bytemuck::cast(tag), is_latecomer.into()))
    } else if entry.is_lease() {
        entry.pass(cx.packet.len)
    } else {
        entry.counter.get()
    })
}

/// During a surge, half of the burst is kept for the sources that were there before it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn visit_total(
    cx: &Context,
    rule: &Rule,
    entry: &CacheEntry,
    tag: u64,
    is_latecomer: u32,
) -> u32 {
    let (Some(cx), Some(rule), Some(entry)) = (checked(cx), checked(rule), checked(entry)) else {
        return 0;
    };
    let passed = CounterId::passed(rule.id.slot());
    let (Some(bank), Some(state)) = (cx.bank(), maps::state()) else { return passed.bits() };
    let (state, now) = (state.rule(rule.id.slot()), cx.clock.precise());
    let phase = rule.phase(|end| end <= now);
    let is_surge = now < state.surge_until.get();
    if !is_surge && Bucket(bank.meter(phase.meters.total)).is_nearly_full(&state.total.packets, now)
    {
        note_calm(state, CoarseMoment::at(now));
    }
    // If the surge was there from the start, there are no earlier sources to keep anything for.
    let gives_way = is_surge
        && is_latecomer != 0
        && state.first_calm_at.get().is_well_before(state.calm_at.get());
    let limit = Limit {
        until: phase.end,
        gives_way: gives_way.into(),
        ..Limit::new(SourceKey::zeroed(), phase.meters.total)
    };
    let tag = bytemuck::cast(tag);
    let (counter, is_leased) = visit(
        Account::new(cx, bank, cx.set_limit(Level::Total, limit), &state.total),
        cx.rule_counter(rule, Verdict::drop(Reason::Total)),
        Some(entry),
        tag,
    );
    if is_leased {
        entry.pass(cx.packet.len);
    }
    if counter.is_drop() && now.until(state.surge_until.get()) < SURGE - SURGE / 8 {
        state.surge_until.set(now.plus(SURGE));
    }
    counter.bits()
}

#[inline(always)]
fn note_calm(state: &RuleState, now: CoarseMoment) {
    state.calm_at.update(now);
    if unlikely(state.first_calm_at.get() == CoarseMoment::UNSET) {
        state.first_calm_at.set(now);
    }
}

/// `refused` is where a refusal is counted. Also tells whether the entry now has a lease, from which
/// the packet is still to be charged.
#[inline(always)]
fn visit(
    account: Account,
    refused: CounterId,
    entry: Option<&CacheEntry>,
    tag: Tag,
) -> (CounterId, bool) {
    let (passed, mut was_refused) = (refused.as_passed(), false);
    if !account.restart_if_changed() {
        return (passed, false);
    }
    if let Some(entry) = entry {
        if entry.matches_or_did(tag) {
            was_refused = entry.is_refusal();
            account.take_back(entry);
        }
        if !was_refused
            && account.may_lease()
            && let Some(lease) = account.lease(passed, Flags::NONE)
        {
            entry.fill(tag, lease);
            return (passed, true);
        }
    }
    let Err(refusal) = account.take_packet() else {
        account.record.passed.add(1);
        return (passed, false);
    };
    if let Some(entry) = entry {
        entry.fill(tag, account.cached(refusal, refused, Flags::NONE, was_refused));
    }
    (refused, false)
}
