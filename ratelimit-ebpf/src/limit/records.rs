//! The two tables of records.

use ratelimit_common::state::{Record, SourceKey, Tier};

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
pub fn find_or_create(key: SourceKey, tier: Tier) -> Option<&'static Record> {
    match find(key) {
        Some((record, found)) if found == tier || found == Tier::Established => Some(record),
        _ => place(key, tier),
    }
}

/// Puts the key's record in `tier`: the one that it has on probation, or else a new one.
#[inline(always)]
pub fn place(key: SourceKey, tier: Tier) -> Option<&'static Record> {
    // SAFETY: the pointer is valid for the call.
    unsafe { insert_record(&raw const key, tier as u32) };
    match tier {
        Tier::Established => maps::find(&SOURCES, key),
        Tier::Probation => maps::find(&PROBATION, key),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn insert_record(key: *const SourceKey, on_probation: u32) -> u32 {
    // SAFETY: the verifier lets only null or a whole key in.
    let (Some(&key), Some(state)) = (unsafe { key.as_ref() }, maps::state()) else { return 0 };
    let [established, probation] = &state.inserted;
    if on_probation != 0 {
        probation.add(maps::insert(&PROBATION, key, None).into());
        return 0;
    }
    let earlier = maps::find(&PROBATION, key);
    if maps::insert(&SOURCES, key, earlier) {
        established.add(1);
        if earlier.is_some() && PROBATION.remove(key).is_ok() {
            probation.add(1u64.wrapping_neg());
        }
    }
    0
}
