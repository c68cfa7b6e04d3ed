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
    let [established, probation] = &maps::state()?.inserted;
    if tier == Tier::Probation {
        probation.add(maps::insert(&PROBATION, key, None).into());
        return maps::find(&PROBATION, key);
    }
    let earlier = maps::find(&PROBATION, key);
    if maps::insert(&SOURCES, key, earlier) {
        established.add(1);
        if earlier.is_some() && PROBATION.remove(key).is_ok() {
            probation.add(1u64.wrapping_neg());
        }
    }
    maps::find(&SOURCES, key)
}
