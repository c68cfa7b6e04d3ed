//! Makes room in the cache, and flushes what its entries have counted.

use core::intrinsics::unlikely;

use aya_ebpf::bindings::BPF_NOEXIST;
use bytemuck::Zeroable;
use ratelimit_common::{
    meter::LEASE_LIFE,
    opaque::{checked, element},
    outcome::CounterId,
    state::{CacheEntry, CachedVerdict, EntryIndex, Flags, Probe, Record, SourceKey, Tally, WAYS},
    time::{Moment, SECOND},
};

use super::ticks_per_second;
use crate::{
    clock::ticks_in,
    context::Context,
    maps::{self, CACHE, TALLIES},
    records,
};

/// A source that finds its sets busy evicts an entry once in this many tries. So heavy sources get
/// in at once, and light ones do not keep pushing each other out.
const TRIES_PER_EVICTION: u32 = 64;

/// Limits an entry's life to `until`, the expiry of something that it depends on.
#[inline(always)]
pub fn ending_by(cx: &Context, until: Moment, mut verdict: CachedVerdict) -> CachedVerdict {
    if unlikely(until != Moment::NEVER) {
        // A tick less, because jiffies can lag.
        verdict.ticks = verdict.ticks.min(ticks_in(cx.clock.now().until(until)).saturating_sub(1));
        verdict.flags = verdict.flags.with(Flags::TIMED);
    }
    verdict
}

/// Caches a pass that no limit has a say in.
#[inline(always)]
pub fn pass(cx: &Context, probe: &Probe, counter: CounterId, until: Moment, links: Flags) {
    if let Some(entry) = super::entry(claim(cx, probe, &SourceKey::zeroed())) {
        let (ticks, flags) = (ticks_in(LEASE_LIFE), Flags::LEASE.with(links));
        let verdict = CachedVerdict { ticks, counter, bytes: u16::MAX, packets: u8::MAX, flags };
        entry.fill(probe.tag, ending_by(cx, until, verdict));
    }
}

/// Caches and counts a drop that no limit has a say in. After a second the source is looked up
/// again, which keeps its ban fresh in the LRU map.
#[inline(always)]
pub fn drop(
    cx: &Context,
    probe: &Probe,
    key: &SourceKey,
    counter: CounterId,
    until: Moment,
    links: Flags,
) {
    if let Some(entry) = super::entry(claim(cx, probe, key)) {
        let verdict =
            CachedVerdict { ticks: ticks_in(SECOND), counter, bytes: 0, packets: 1, flags: links };
        entry.fill(probe.tag, ending_by(cx, until, verdict));
        entry.count_drop();
    }
}

/// The entry that counts for `key`: the one that was found, or else an empty one if there is room.
#[inline(always)]
pub fn claim(cx: &Context, probe: &Probe, key: &SourceKey) -> EntryIndex {
    match super::entry_of(probe, key) {
        Some(entry) if entry.matches(probe.tag) && entry.drops.get() != u16::MAX => probe.found,
        _ => bytemuck::cast(claim_entry(cx, probe, key)),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn claim_entry(cx: &Context, probe: &Probe, key: &SourceKey) -> u32 {
    bytemuck::cast(replace_entry(cx, probe, key).unwrap_or(EntryIndex::NONE))
}

#[inline(always)]
fn replace_entry(cx: &Context, probe: &Probe, key: &SourceKey) -> Option<EntryIndex> {
    let (cx, probe, key) = (checked(cx)?, checked(probe)?, checked(key)?);
    let index = if probe.found == EntryIndex::NONE { find_room(cx, probe)? } else { probe.found };
    let (entry, old_key) = (super::entry(index)?, super::key(index)?);
    if entry.flags.get().has(Flags::RECORD) {
        if (entry.drops.get() != 0 || entry.unused_passes() != 0)
            && let Some(record) = records::find(records::id(&old_key.get()))
        {
            flush_counters(entry, record);
        }
    // Single drops stay out, or forged sources in a denied range would turn the tallies over.
    } else if entry.drops.get() > 1
        && let Some(tally) = tally_of(old_key.get())
    {
        tally.dropped.add(entry.drops.get().into());
        tally.last_drop.set(entry.counter.get().verdict());
    }
    entry.clear();
    entry.fill(probe.tag, CachedVerdict::zeroed());
    old_key.set(*key);
    Some(index)
}

/// An entry that is idle, and failing that, now and then any.
#[inline(always)]
fn find_room(cx: &Context, probe: &Probe) -> Option<EntryIndex> {
    let (now, second) = (cx.clock.tick(), ticks_per_second());
    for set in [probe.set, probe.set ^ 1] {
        let ways = &CACHE.get(set)?.0;
        for way in 0..WAYS as u32 {
            if element(ways, way).is_idle(now, second) {
                return Some(EntryIndex::new(set, way));
            }
        }
    }
    let tries = cx.full_sets.get().wrapping_add(1);
    cx.full_sets.set(tries);
    let way = tries / TRIES_PER_EVICTION % WAYS as u32;
    tries.is_multiple_of(TRIES_PER_EVICTION).then(|| EntryIndex::new(probe.set, way))
}

/// Moves an entry's drops to its record, and takes back the passes that did not come.
#[inline(always)]
pub fn flush_counters(entry: &CacheEntry, record: &Record) {
    let (drops, unused) = (entry.drops.get(), u64::from(entry.unused_passes()));
    if drops != 0 {
        record.dropped.add(drops.into());
        record.last_drop.update(entry.counter.get().verdict());
    }
    // The record may be a new one for the same source.
    if unused != 0 && record.passed.get() >= unused {
        record.passed.subtract(unused);
    }
}

#[inline(always)]
fn tally_of(key: SourceKey) -> Option<&'static Tally> {
    // SAFETY: the map is preallocated, so the memory stays a tally even if it is evicted.
    let find = || unsafe { TALLIES.get(key) };
    find().or_else(|| {
        let _ = TALLIES.insert(key, maps::zeroes::<Tally>(), BPF_NOEXIST.into());
        find()
    })
}
