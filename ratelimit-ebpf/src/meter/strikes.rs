//! Counts a source's drops towards a ban, and starts the ban with no help from the daemon.

use aya_ebpf::bindings::BPF_ANY;
use ratelimit_common::{
    meter::FixedWindow,
    opaque::checked,
    policy::{Generation, Rule, RuleId},
    report::Event,
    state::{BanRecord, CacheEntry, CachedVerdict, Flags, Record, SourceKey, Tag},
};

use crate::{
    clock::{tick_nanos, ticks_in},
    context::Context,
    maps::{self, BANS},
    parse::Packet,
    report::events,
};

/// A cached refusal holds at most this fraction of the drops that earn a ban. Drops that are in one
/// entry are not seen from another, so a ban can come this much late for each further entry.
const CACHED_SHARE: u64 = 32;

/// Counts the current packet's drop, and bans its source if that was the last. Those are two
/// functions because one would need more stack.
#[inline(always)]
pub fn add_strike(cx: &Context, rule: &Rule, record: &Record, key: &SourceKey) {
    if count_strike(cx, rule, record) != 0 {
        // Behind NAT64 an override can give a source an IPv6 key, but bans are looked up as IPv4.
        ban_source(
            cx,
            rule,
            if key.family() == cx.packet.family { key.prefix().into() } else { 32 },
        );
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_strike(cx: &Context, rule: &Rule, record: &Record) -> u32 {
    strike(cx, rule, record).is_some().into()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn ban_source(cx: &Context, rule: &Rule, prefix: u32) -> u32 {
    ban(cx, rule, prefix as u8).is_some().into()
}

/// `None` unless it completes a ban.
#[inline(always)]
fn strike(cx: &Context, rule: &Rule, record: &Record) -> Option<()> {
    let (cx, rule, record) = (checked(cx)?, checked(rule)?, checked(record)?);
    let (meter, now) = (cx.bank()?.meter(rule.strikes), cx.clock.precise());
    if record.strikes_version.get() != meter.version as u8 {
        record.strikes_version.set(meter.version as u8);
        record.strikes.set(0);
    }
    record.keep_for(now, meter.window_length());
    if FixedWindow(meter).take(&record.strikes, 1, now) != Ok(0) {
        return None;
    }
    record.strikes.set(0);
    Some(())
}

#[inline(always)]
fn ban(cx: &Context, rule: &Rule, prefix: u8) -> Option<()> {
    let (cx, rule) = (checked(cx)?, checked(rule)?);
    let dry_run = cx.generation.has(Generation::DRY_RUN).into();
    let ban = BanRecord { until: cx.clock.now().plus(rule.ban_nanos), rule: rule.id, dry_run };
    let Packet { family, source, .. } = cx.packet;
    let event = Event {
        ban,
        source: SourceKey::new(RuleId::NONE, family, source, prefix),
        kind: Event::BANNED,
    };
    #[expect(clippy::needless_borrows_for_generic_args, reason = "copies would take stack")]
    BANS.insert(&event.source, &event.ban, BPF_ANY.into()).ok()?;
    maps::state()?.bans.include(family, prefix, ban.until);
    // The source may have leases in other rules and on other CPUs.
    maps::control()?.invalidate(&event.source);
    events::send(&event);
    Some(())
}

/// Counts the drops of a cached refusal, if the window that they fell in is still open. They never
/// complete a ban: the next drop does.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_cached_strikes(
    cx: &Context,
    rule: &Rule,
    record: &Record,
    entry: &CacheEntry,
    tag: u64,
) -> u32 {
    add_cached(cx, rule, record, entry, bytemuck::cast(tag)).is_some().into()
}

#[inline(always)]
fn add_cached(
    cx: &Context,
    rule: &Rule,
    record: &Record,
    entry: &CacheEntry,
    tag: Tag,
) -> Option<()> {
    let (cx, rule, record, entry) =
        (checked(cx)?, checked(rule)?, checked(record)?, checked(entry)?);
    let (window, now) = (FixedWindow(cx.bank()?.meter(rule.strikes)), cx.clock.precise());
    let open_for = window.0.window_length().saturating_sub(window.time_left(&record.strikes, now)?);
    // The higher bits count changes of policy.
    let expired_for =
        (entry.ticks_left(tag) as i16).wrapping_neg().max(0) as u64 * u64::from(tick_nanos());
    let strikes =
        window.tokens(&record.strikes, now).saturating_sub(1).min(entry.drops.get().into());
    if expired_for <= open_for && strikes != 0 {
        let _ = window.take(&record.strikes, strikes as u32, now);
    }
    Some(())
}

/// The most that a refusal may drop if the one before it in the entry has dropped `drops`. An entry
/// that the source never comes back to keeps its drops, so it starts with none, and grows slowly
/// enough that it never holds more than 40% of all that it has seen.
#[inline(always)]
pub fn after(drops: u16) -> u8 {
    (u32::from(drops) * 3 / 2 + 1).min(u8::MAX.into()) as u8
}

/// Makes a cached refusal count its drops, and end before they would complete a ban.
#[inline(always)]
pub fn restrict(
    cx: &Context,
    rule: &Rule,
    record: &Record,
    verdict: CachedVerdict,
) -> CachedVerdict {
    bytemuck::cast(restrict_refusal(cx, rule, record, bytemuck::cast(verdict)))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn restrict_refusal(
    cx: &Context,
    rule: &Rule,
    record: &Record,
    verdict: u64,
) -> u64 {
    let (Some(cx), Some(rule), Some(record)) = (checked(cx), checked(rule), checked(record)) else {
        return 0;
    };
    let Some(bank) = cx.bank() else { return verdict };
    let (window, now) = (FixedWindow(bank.meter(rule.strikes)), cx.clock.now());
    let time_left = window.time_left(&record.strikes, now).unwrap_or_default();
    let strikes_left = window.tokens(&record.strikes, now).saturating_sub(1);
    let verdict: CachedVerdict = bytemuck::cast(verdict);
    bytemuck::cast(CachedVerdict {
        // Drops in the tick in which the window ends count for that window.
        ticks: verdict.ticks.min(ticks_in(time_left) + u16::from(time_left != 0)),
        packets: strikes_left.min(window.0.burst() / CACHED_SHARE).min(verdict.packets.into())
            as u8,
        flags: verdict.flags.with(Flags::STRIKES),
        ..verdict
    })
}
