//! Bans start, hold and end here, with no help from the daemon.

use aya_ebpf::bindings::BPF_ANY;
use ratelimit_common::{
    meter::FixedWindow,
    policy::{Bank, Generation, RuleId},
    report::Event,
    state::{BanRecord, Kind, SourceKey},
};

use super::lists::is_gateway;
use crate::{
    case::Case,
    limit::records,
    maps::{self, BANS},
    report::events,
};

const LONGEST_PREFIX: u32 = 128;
const FOUND: u32 = u32::MAX;

/// If so, the case gets the ban's key and end.
#[inline(always)]
pub fn is_banned(case: &mut Case) -> bool {
    core::intrinsics::unlikely(maps::state().is_some_and(|state| state.bans.any(case.clock.now)))
        // SAFETY: the pointer is valid for the call.
        && unsafe { find_ban(case) } != 0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn find_ban(case: *mut Case) -> u32 {
    // SAFETY: the verifier lets only null or a whole `Case` in.
    let case = unsafe { case.as_mut() };
    case.and_then(look_up).is_some().into()
}

#[inline(always)]
fn look_up(case: &mut Case) -> Option<()> {
    let mut prefix = maps::state()?.bans.next_prefix(case.packet.family, 0)?;
    for _ in 0..=LONGEST_PREFIX {
        // SAFETY: the pointer is valid for the call.
        prefix = unsafe { try_ban_prefix(case, prefix) };
        if prefix > LONGEST_PREFIX {
            break;
        }
    }
    (prefix == FOUND && !is_gateway(case, maps::bank(case.generation)?)).then_some(())
}

/// Returns [`FOUND`], or the next prefix length to try, or more than any.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn try_ban_prefix(case: *mut Case, prefix: u32) -> u32 {
    // SAFETY: the verifier lets only null or a whole `Case` in.
    let case = unsafe { case.as_mut() };
    case.and_then(|case| try_prefix(case, prefix)).unwrap_or(LONGEST_PREFIX + 1)
}

#[inline(always)]
fn try_prefix(case: &mut Case, prefix: u32) -> Option<u32> {
    let (family, dry_run) = (case.packet.family, case.generation.has(Generation::DRY_RUN));
    let key = SourceKey::new(RuleId::NONE, family, case.packet.source, prefix as u8);
    if let Some(ban) = maps::find(&BANS, key)
        && ban.applies(case.clock.now, dry_run)
    {
        (case.key, case.terms_until) = (key, ban.until);
        return Some(FOUND);
    }
    maps::state()?.bans.next_prefix(family, prefix + 1)
}

/// Counts a drop by the source's own limit in the rule at `position`, and bans at the last.
#[inline(always)]
pub fn strike(case: &mut Case, bank: &Bank, position: u32) {
    if !is_gateway(case, bank) {
        // SAFETY: the pointer is valid for the call.
        unsafe { add_strike(case, position) };
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn add_strike(case: *mut Case, position: u32) -> u32 {
    // SAFETY: the verifier lets only null or a whole `Case` in.
    let case = unsafe { case.as_mut() };
    case.and_then(|case| count_strike(case, position)).is_some().into()
}

#[inline(always)]
fn count_strike(case: &mut Case, position: u32) -> Option<()> {
    let bank = maps::bank(case.generation)?;
    let rule = bank.rule(position);
    let (meter, now) = (bank.meter(rule.strikes), case.clock.precise());
    let strikes = &records::find_or_create(case.key.of_kind(Kind::Strikes), case.tier())?.buckets;
    strikes.restart_for(meter.version);
    if FixedWindow(meter).take(&strikes.first, 1, now) != Ok(0) {
        return None;
    }
    strikes.first.set(0);
    let source = case.key.without_rule();
    let dry_run = case.generation.has(Generation::DRY_RUN).into();
    let ban = BanRecord { until: now.plus(rule.ban_nanos), rule: rule.id, dry_run };
    BANS.insert(source, ban, BPF_ANY.into()).ok()?;
    maps::state()?.bans.include(source.family(), source.prefix(), ban.until);
    events::send(&Event { ban, source, kind: Event::BANNED });
    Some(())
}
