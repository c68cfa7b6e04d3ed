//! The fast path for a source whose packets also meet a dry rule or shared limits. Its own entry
//! decides. Nothing is changed unless all other entries do too.

use core::intrinsics::unlikely;

use ratelimit_common::{
    address::{Address, Family},
    control::Control,
    outcome::CounterId,
    policy::Generation,
    state::{CacheEntry, Flags, Place},
    time::Tick,
};

use super::conclude::with_dry_rule;
use crate::cache;

#[inline(always)]
pub fn by_dry_rule_entry(
    entry: &CacheEntry,
    place: Place,
    cpu: u32,
    len: u32,
) -> Option<CounterId> {
    let dry = cache::live_entry(place.for_dry_rule())?;
    if unlikely(
        entry.flags.get().with(dry.flags.get()).has(Flags::SHARED_LIMITS) || !dry.decides(len),
    ) {
        return None;
    }
    Some(with_dry_rule(cpu, entry.decide(len), dry.decide(len), len))
}

/// `entry` is a lease.
#[inline(always)]
pub fn by_shared_entries(
    entry: &CacheEntry,
    source: (Family, Address),
    (control, generation): (&Control, Generation),
    (cpu, tick): (u32, Tick),
    len: u32,
) -> Option<CounterId> {
    let (rule, flags, mut network) = (entry.counter.get().rule(), entry.flags.get(), None);
    if flags.has(Flags::NETWORK) {
        let rule = control.bank(generation).rule_in(rule);
        let place = cache::place_of_network(source, rule, (control, generation), (cpu, tick));
        let found = cache::live_entry(place).filter(|it| it.decides(len))?;
        if !found.is_lease() {
            return Some(entry.count_drop_as(found.counter.get()));
        }
        network = Some(found);
    }
    if flags.has(Flags::TOTAL) {
        let (tag, total) =
            cache::total(rule, flags.has(Flags::LATECOMER), generation, (cpu, tick))?;
        if unlikely(!total.is_live(tag) || !total.decides(len)) {
            return None;
        } else if !total.is_lease() {
            return Some(entry.count_drop_as(total.counter.get()));
        }
        total.pass(len);
    }
    if let Some(network) = network {
        network.pass(len);
    }
    Some(entry.pass(len))
}
