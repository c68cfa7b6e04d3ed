//! The two tables of records.

use bytemuck::Zeroable;
use ratelimit_common::{
    state::{Birth, Record, SourceKey, Tier},
    time::Moment,
};

use crate::maps::{self, PROBATION, SOURCES};

#[inline(always)]
pub fn find(key: SourceKey) -> Option<(&'static Record, Tier)> {
    match maps::find(&SOURCES, key) {
        Some(record) => Some((record, Tier::Established)),
        None => Some((maps::find(&PROBATION, key)?, Tier::Probation)),
    }
}

/// For the records that go with a source, and so take its tier.
#[inline(always)]
pub fn find_or_create(key: SourceKey, tier: Tier, now: Moment) -> Option<&'static Record> {
    match find(key) {
        Some((record, found)) if found == tier || found == Tier::Established => Some(record),
        _ => place(key, tier, now),
    }
}

/// Puts the key's record in `tier`: the one that it has on probation, or else a new one.
#[inline(always)]
pub fn place(key: SourceKey, tier: Tier, now: Moment) -> Option<&'static Record> {
    // SAFETY: the pointer is valid for the call.
    unsafe { insert_record(&raw const key, tier as u32, now.0) };
    match tier {
        Tier::Established => maps::find(&SOURCES, key),
        Tier::Probation => maps::find(&PROBATION, key),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn insert_record(key: *const SourceKey, on_probation: u32, now: u64) -> u32 {
    // SAFETY: the verifier lets only null or a whole key in.
    let (Some(&key), Some(state)) = (unsafe { key.as_ref() }, maps::state()) else { return 0 };
    let tier = Tier::new(on_probation != 0);
    let new = Record::zeroed();
    new.buckets.born.set(Birth::at(Moment(now)));
    let inserted = if tier == Tier::Probation {
        maps::insert(&PROBATION, key, &new)
    } else if let Some(earlier) = maps::find(&PROBATION, key) {
        let moved = maps::insert(&SOURCES, key, earlier);
        if moved && PROBATION.remove(key).is_ok() {
            state.inserted[Tier::Probation as usize].add(1u64.wrapping_neg());
        }
        moved
    } else {
        maps::insert(&SOURCES, key, &new)
    };
    state.inserted[tier as usize].add(inserted.into());
    0
}
