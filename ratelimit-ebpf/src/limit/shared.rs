//! The limits that sources share: their network's, and the rule's total.

use ratelimit_common::{
    meter::{Bucket, Meter, Wait},
    outcome::{Reason, Verdict},
    policy::MeterId,
    state::{Birth, Kind, Record, RuleState, SourceKey},
    time::SECOND,
};

use super::{charge::take_from_bucket, hold, records, restart};
use crate::{case::Case, maps};

/// A surge is over once the total has refused nothing for this long.
const SURGE: u64 = SECOND;

#[inline(always)]
pub fn charge(case: &mut Case, position: u32, total: MeterId, record: &Record) -> Verdict {
    let born = bytemuck::cast(record.buckets.born.get());
    // SAFETY: the pointer is valid for the call.
    let verdict = unsafe { charge_shared(case, position, total.0.into(), born) };
    Verdict::from_return_value(verdict)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn charge_shared(
    case: *mut Case,
    position: u32,
    total: u32,
    born: u32,
) -> u32 {
    // SAFETY: the verifier lets only null or a whole `Case` in.
    let case = unsafe { case.as_mut() };
    let total = MeterId(total as u16);
    case.and_then(|case| charge_both(case, position, total, bytemuck::cast(born)))
        .unwrap_or(Verdict::PASS)
        .to_return_value()
}

#[inline(always)]
fn charge_both(case: &mut Case, position: u32, total: MeterId, born: Birth) -> Option<Verdict> {
    let bank = maps::bank(case.generation)?;
    let rule = bank.rule(position);
    let (network, total) = (bank.meter(rule.network), bank.meter(total));
    let mut network_word = None;
    if network.is_set() {
        let family = case.packet.family;
        let prefix = rule.network_prefix[family.index()];
        let key =
            SourceKey::new(rule.id, family, case.packet.source, prefix).of_kind(Kind::Network);
        if let Some(record) = records::find_or_create(key, case.tier())
            && restart(case, &record.buckets, network.version)
        {
            let word = &record.buckets.first;
            if let Err(wait) = take_from_bucket(Bucket(network), word, 1, &mut case.clock) {
                return Some(hold(case, Reason::Network, network, wait));
            }
            network_word = Some(word);
        }
    }
    if total.is_set()
        && let Err(wait) = take_from_total(case, total, maps::state()?.rule(rule.id.slot()), born)
    {
        if let Some(word) = network_word {
            Bucket(network).refund(word, 1);
        }
        return Some(hold(case, Reason::Total, total, wait));
    }
    Some(Verdict::PASS)
}

/// During a surge, half of the burst is kept for the sources that were there before it.
#[inline(always)]
fn take_from_total(
    case: &mut Case,
    meter: &Meter,
    state: &RuleState,
    born: Birth,
) -> Result<(), Wait> {
    if !restart(case, &state.total, meter.version) {
        return Ok(());
    }
    let (bucket, word, now) = (Bucket(meter), &state.total.first, case.clock.precise());
    let surge = now < state.surge_until.get();
    if !surge && bucket.is_nearly_full(word, now) {
        state.calm_at.update(Birth::at(now));
        if state.first_calm_at.get() == Birth::UNSET {
            state.first_calm_at.set(Birth::at(now));
        }
    }
    let calm_at = state.calm_at.get();
    let gives_way =
        surge && !born.is_well_before(calm_at) && state.first_calm_at.get().is_well_before(calm_at);
    let taken =
        if gives_way { bucket.take_from_upper_half(word, now) } else { bucket.take(word, 1, now) };
    if taken.is_err() && now.until(state.surge_until.get()) < SURGE - SURGE / 8 {
        state.surge_until.set(now.plus(SURGE));
    }
    taken
}
