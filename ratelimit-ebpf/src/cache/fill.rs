//! Fills this CPU's verdict cache, and hands what its entries have counted to the records.

use core::intrinsics::unlikely;

use aya_ebpf::helpers::bpf_get_prandom_u32;
use ratelimit_common::{
    meter::Instalments,
    opaque::element,
    outcome::{CounterId, Reason, Verdict},
    state::{CacheEntry, Proviso, Record, WAYS},
    time::{MILLISECOND, Moment, SECOND, Tick},
};

use super::{Slot, is_idle, tells_hosts_apart};
use crate::{
    case::Case,
    clock::tick_nanos,
    limit::records,
    maps::{self, CACHE, CACHE_KEYS, TALLIES},
};

/// Coming back to its record this often keeps a heavy source fresh in the LRU.
const LONGEST_HOLD: u64 = SECOND;
/// A flood can turn the probation table over in half a second.
pub const LONGEST_HOLD_ON_PROBATION: u64 = 50 * MILLISECOND;
/// A source that finds its set busy takes a place once in this many tries, so that heavy sources
/// get in at once and light ones do not keep pushing each other out.
const TRIES_PER_EVICTION: u32 = 64;

/// A verdict for the packets that follow this one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Hold {
    /// Shorter packets may still pass.
    pub min_len: u32,
    /// For a pass: the tokens that have been taken for it.
    pub prepaid: u16,
    /// For a drop: the same.
    pub instalments: Instalments,
    /// Never zero, or the compiler would clear these four with a call.
    pub nanos: u64,
    /// Ticks to add, after rounding down.
    pub overrun: u8,
    pub verdict: Verdict,
}

impl Hold {
    #[inline(always)]
    pub fn longest(reason: Reason) -> Self {
        Self { nanos: LONGEST_HOLD, overrun: 0, verdict: Verdict::drop(reason), ..Self::passes(0) }
    }

    /// Good until the end of this tick.
    #[inline(always)]
    pub fn passes(prepaid: u16) -> Self {
        Self {
            nanos: 1,
            min_len: 0,
            prepaid,
            instalments: Instalments::NONE,
            overrun: 1,
            verdict: Verdict::PASS,
        }
    }
}

/// Moves the count of the entry for these packets into their record, while that is at hand.
/// Returns how many prepaid tokens were left.
#[inline(always)]
pub fn settle(case: &mut Case, record: &Record) -> u16 {
    let Some(entry) = case.slot.entry() else { return 0 };
    let counter = entry.counter.get();
    if unlikely(!counter.has_record() || counter.rule() != case.key.rule().slot()) {
        return 0;
    }
    (case.is_settled, case.was_dropped) = (1, counter.is_drop().into());
    case.drops_in_hold = entry.pending_drops();
    // Or else it would come to life again when the ticks wrap.
    let stale = is_idle(entry, case.clock.tick);
    let unused = entry.hand_over(record);
    if unlikely(stale) {
        entry.head.set(0);
    }
    unused
}

/// Caches the case's hold, if it has one. A drop that no record has counted becomes the entry's first.
#[inline(always)]
pub fn remember(case: &mut Case, counter: CounterId) -> Option<()> {
    if case.has_hold == 0 || case.slot.is_unknown() {
        return None;
    }
    // SAFETY: the pointer is valid for the call.
    if unlikely(case.is_settled == 0) && unsafe { claim_entry(case, counter.bits().into()) } == 0 {
        return None;
    }
    let (entry, hold) = (case.slot.entry()?, case.hold);
    let mut ticks = hold.nanos.min(LONGEST_HOLD) as u32 / tick_nanos() + u32::from(hold.overrun);
    if unlikely(case.terms_until != Moment::NEVER) {
        let left = case.clock.now.until(case.terms_until).min(2 * LONGEST_HOLD) as u32;
        ticks = ticks.min((left / tick_nanos()).saturating_sub(1));
    }
    let mut proviso = Proviso::paying(hold.instalments);
    if hold.min_len != 0 {
        match Proviso::from_len(hold.min_len) {
            Some(from_len) => proviso = from_len,
            None => ticks = 0,
        }
    }
    entry.head.set(case.slot.tag | u64::from(proviso.0));
    entry.expires.set(case.clock.tick.plus(ticks));
    entry.counter.set(counter);
    entry.uses.set(if !counter.is_drop() {
        CacheEntry::USED_UP - hold.prepaid
    } else if counter.has_record() {
        0
    } else {
        entry.uses.get() + 1
    });
    Some(())
}

/// Points the case's slot at an entry that counts for the case's key.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn claim_entry(case: *mut Case, counter: u32) -> u32 {
    // SAFETY: the verifier lets only null or a whole `Case` in.
    let case = unsafe { case.as_mut() };
    case.and_then(|case| claim(case, CounterId::from_bits(counter as u16))).is_some().into()
}

#[inline(always)]
fn claim(case: &mut Case, counter: CounterId) -> Option<()> {
    // A ban can be finer than the policy that has replaced its rule.
    if case.key.prefix() > 64 && !tells_hosts_apart(case.packet.source, case.generation) {
        return None;
    }
    if let Some(entry) = case.slot.entry() {
        if entry.counter.get() == counter && entry.uses.get() != CacheEntry::USED_UP {
            return Some(());
        }
    } else {
        find_vacancy(&mut case.slot, case.clock.tick)?;
    }
    let (entry, key) =
        (case.slot.entry()?, element(&CACHE_KEYS.get(case.slot.set)?.0, case.slot.way));
    let old = entry.counter.get();
    if old.has_record() {
        if entry.owes_its_record()
            && let Some((record, _)) = records::find(key.get())
        {
            entry.hand_over(record);
        }
    // Single drops stay out, or spoofed sources in a denied range would churn the table.
    } else if entry.uses.get() > 1
        && let Some(tally) = maps::find_or_insert(&TALLIES, key.get())
    {
        tally.dropped.add(entry.uses.get().into());
        tally.last_drop.set(old.verdict());
    }
    entry.uses.set(0);
    key.set(case.key);
    Some(())
}

/// Moves the slot to an idle way, or now and then to any that has no tokens in it.
#[inline(always)]
fn find_vacancy(slot: &mut Slot, now: Tick) -> Option<()> {
    for set in [slot.set, slot.set ^ 1] {
        if let Some(way) = CACHE.get(set)?.0.iter().position(|entry| is_idle(entry, now)) {
            (slot.set, slot.way) = (set, way as u32);
            return Some(());
        }
    }
    // SAFETY: the helper has no arguments and cannot fail.
    let random = unsafe { bpf_get_prandom_u32() };
    let way = (random >> 16) % WAYS as u32;
    let victim = element(&slot.cache_set()?.0, way);
    (random.is_multiple_of(TRIES_PER_EVICTION) && victim.instalments().left() == 0)
        .then(|| slot.way = way)
}
