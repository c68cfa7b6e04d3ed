//! The limits that sources share: their network's, and the rule's total. Each has a cache entry of
//! its own, and goes to its record only when that does not decide.

use core::intrinsics::{likely, unlikely};

use bytemuck::Zeroable;
use ratelimit_common::{
    meter::Bucket,
    opaque::{checked, element},
    outcome::{CounterId, Reason, Verdict},
    policy::{MeterId, Rule, RuleSlot},
    state::{CacheEntry, EntryIndex, Flags, Probe, Record, RuleState, SourceKey, Tag},
    time::{CoarseMoment, SECOND},
};

use super::{Judgement, account::Account};
use crate::{
    admit,
    cache::{self, fill},
    context::{Context, Level},
    maps::{self, TOTAL_CACHE},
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
    CounterId::from_bits(charge_shared_limits(
        cx,
        rule.0.into(),
        bytemuck::cast::<_, u8>(flags).into(),
    ))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn charge_shared_limits(cx: &Context, rule: u32, flags: u32) -> u32 {
    let Some(cx) = checked(cx) else { return 0 };
    let Some(rule) = cx.bank().map(|bank| bank.rule_in(RuleSlot(rule as u16))) else { return 0 };
    let flags: Flags = bytemuck::cast(flags as u8);
    let mut network = Judgement::new(CounterId::passed(rule.id.slot()), Flags::NONE);
    if flags.has(Flags::NETWORK) {
        let (probe, entry) = cache::probe_network(cx, records::id(&network_key(cx, rule)).0);
        network = match entry {
            Some(entry) if likely(entry.decides(probe.tag, cx.packet.len)) => {
                Judgement::by(probe.found)
            }
            _ => bytemuck::cast(visit_network(cx, rule, &probe)),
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
    counter.bits()
}

#[inline(always)]
fn network_key(cx: &Context, rule: &Rule) -> SourceKey {
    let (family, source) = (cx.packet.family, cx.packet.source);
    SourceKey::new(rule.id, family, source, rule.network_prefix[family.index()]).for_network_limit()
}

/// Returns a [`Judgement`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn visit_network(cx: &Context, rule: &Rule, probe: &Probe) -> u64 {
    let (Some(cx), Some(rule), Some(probe)) = (checked(cx), checked(rule), checked(probe)) else {
        return 0;
    };
    let limit = cx.set_limit(Level::Network, Limit::new(network_key(cx, rule), rule.network));
    let (Some(record), Some(bank)) = (admit::network(cx, rule, limit), cx.bank()) else {
        return bytemuck::cast(Judgement::new(
            cx.rule_counter(rule, Verdict::drop(Reason::NewSource)),
            Flags::NONE,
        ));
    };
    let (account, mut index) = (Account::new(cx, bank, limit, record), EntryIndex::NONE);
    let (counter, is_leased) = visit(
        account,
        cx.rule_counter(rule, Verdict::drop(Reason::Network)),
        (probe.tag, cache::entry(probe.found), admit::is_busy(cx, record)),
        #[inline(always)]
        || {
            index = fill::claim(cx, probe, &limit.key);
            cache::entry(index)
        },
    );
    if record.passed.get() >= account.packets.burst() {
        record.has_spent_burst.update(1);
    }
    admit::note_visit(cx, rule, limit, record);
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
    Bucket(bank.meter(limit.packets)).refund(&record.packets, 1);
    1
}

#[inline(always)]
fn total(cx: &Context, rule: &Rule, is_latecomer: bool) -> Option<CounterId> {
    let entries =
        TOTAL_CACHE.get(cx.cpu * u32::from(RuleSlot::COUNT) + u32::from(rule.id.slot().0))?;
    let (entry, tag) = (element(&entries.0, is_latecomer), total_tag(cx));
    Some(if unlikely(!entry.matches(tag) || !entry.decides(tag, cx.packet.len)) {
        CounterId::from_bits(visit_total(cx, rule, entry, is_latecomer.into()))
    } else if entry.is_lease() {
        entry.pass(cx.packet.len)
    } else {
        entry.counter.get()
    })
}

#[inline(always)]
fn total_tag(cx: &Context) -> Tag {
    Tag::new(1, cx.generation.changes(), cx.clock.tick())
}

/// During a surge, half of the burst is kept for the sources that were there before it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn visit_total(
    cx: &Context,
    rule: &Rule,
    entry: &CacheEntry,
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
    let tag = total_tag(cx);
    let (counter, is_leased) = visit(
        Account::new(cx, bank, cx.set_limit(Level::Total, limit), &state.total),
        cx.rule_counter(rule, Verdict::drop(Reason::Total)),
        (tag, entry.matches(tag).then_some(entry), true),
        || Some(entry),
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

/// `found` is the record's entry, and `claim` makes one. `refused` is where a refusal is counted.
/// Also tells whether the entry now has a lease, from which the packet is still to be charged.
#[inline(always)]
fn visit<'a>(
    account: Account,
    refused: CounterId,
    (tag, found, is_busy): (Tag, Option<&CacheEntry>, bool),
    mut claim: impl FnMut() -> Option<&'a CacheEntry>,
) -> (CounterId, bool) {
    let passed = refused.as_passed();
    if !account.restart_if_changed() {
        return (passed, false);
    }
    let was_refused = found.is_some_and(CacheEntry::is_refusal);
    if let Some(entry) = found {
        account.take_back(entry);
    }
    if is_busy
        && !was_refused
        && account.may_lease()
        && let Some(entry) = claim()
        && let Some(lease) = account.lease(passed, Flags::NONE)
    {
        entry.fill(tag, lease);
        return (passed, true);
    }
    let Err(refusal) = account.take_packet() else {
        account.record.passed.add(1);
        return (passed, false);
    };
    if let Some(entry) = claim() {
        entry.fill(tag, account.cached(refusal, refused, Flags::NONE, was_refused));
    }
    (refused, false)
}
