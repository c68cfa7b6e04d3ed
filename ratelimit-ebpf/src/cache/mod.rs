//! Reads this CPU's verdict cache.

pub mod consult;
pub mod fill;

use core::intrinsics::{likely, unlikely};

use ratelimit_common::{
    address::{Address, Family},
    hash::{mix, position},
    opaque::{element, opaque},
    outcome::CounterId,
    policy::{Control, Generation},
    state::{CacheEntry, CacheSet, Proviso, WAYS},
    time::{SECOND, Tick},
};

use crate::{
    clock,
    maps::{CACHE, setting},
    packet::{Headers, Service},
};

/// More than the longest hold at any tick rate.
const LIVE_TICKS: u32 = 2048;

/// Where the verdict for one [`Fingerprint`] is.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slot {
    pub tag: u64,
    pub set: u32,
    /// Past the last if no entry has the tag.
    pub way: u32,
}

impl Slot {
    /// For a packet that has not been looked for yet.
    pub const UNKNOWN: Self = Self { tag: 0, set: 0, way: u32::MAX };

    #[inline(always)]
    pub fn is_unknown(&self) -> bool {
        self.way == Self::UNKNOWN.way
    }

    /// Also returns the entry, if it holds a verdict for a packet of this length now.
    #[inline(always)]
    pub fn probe(
        Fingerprint(hash): Fingerprint,
        len: u32,
        cpu: u32,
    ) -> Option<(Self, Option<&'static CacheEntry>)> {
        let sets = setting!(cache_sets_per_cpu);
        Self::search(opaque(hash) << 16, cpu * sets + position(hash, sets), len)
    }

    /// What finds no room in its own set spills into the next.
    #[inline(always)]
    fn probe_further(self, len: u32, now: Tick) -> Option<(Self, Option<&'static CacheEntry>)> {
        // A set fills from its first way.
        if !self.has_entry() && unlikely(!is_idle(&self.cache_set()?.0[WAYS - 1], now)) {
            let (spilled, entry) = Self::search(self.tag, self.set ^ 1, len)?;
            if spilled.has_entry() {
                return Some((spilled, entry));
            }
        }
        Some((self, None))
    }

    #[inline(always)]
    fn search(tag: u64, set: u32, len: u32) -> Option<(Self, Option<&'static CacheEntry>)> {
        for (way, entry) in (0..).zip(&CACHE.get(set)?.0) {
            let proviso = entry.head.get() ^ tag;
            if likely(proviso <= u16::MAX.into()) {
                let live = likely(Proviso(proviso as u16).covers(len))
                    && likely(entry.expires.get().is_within(LIVE_TICKS, clock::tick()))
                    && likely(entry.uses.get() != CacheEntry::USED_UP);
                return Some((Self { tag, set, way }, live.then_some(entry)));
            }
        }
        Some((Self { tag, set, way: WAYS as u32 }, None))
    }

    /// Whether the cache has an entry for these packets, if an expired one.
    #[inline(always)]
    pub fn has_entry(&self) -> bool {
        self.way < WAYS as u32
    }

    #[inline(always)]
    pub fn entry(&self) -> Option<&'static CacheEntry> {
        if self.has_entry() { Some(element(&self.cache_set()?.0, self.way)) } else { None }
    }

    #[inline(always)]
    fn cache_set(&self) -> Option<&'static CacheSet> {
        CACHE.get(self.set)
    }
}

/// Whether it expired more than a second ago.
#[inline(always)]
fn is_idle(entry: &CacheEntry, now: Tick) -> bool {
    let second_ago = now.plus((SECOND as u32 / clock::tick_nanos()).wrapping_neg());
    !entry.expires.get().is_within(2 * LIVE_TICKS, second_ago)
}

/// Counts a packet in the entry that has settled it.
#[inline(always)]
pub fn use_entry(entry: &CacheEntry) -> CounterId {
    entry.uses.set(entry.uses.get() + 1);
    entry.counter.get()
}

/// The same for all packets that the policy cannot tell apart.
#[derive(Clone, Copy)]
pub struct Fingerprint(u64);

impl Fingerprint {
    #[inline(always)]
    pub fn of(packet: &impl Headers, control: &Control, generation: Generation) -> Self {
        let source = packet.source();
        let mut hash = source.high ^ generation.0;
        if packet.family() == Family::IPV6 {
            hash ^= generation.0 << 29;
            if unlikely(tells_hosts_apart(source, generation)) {
                hash = mix(hash) ^ source.low;
            }
        }
        if unlikely(generation.has(Generation::RULES)) {
            hash = mix(hash);
            if unlikely(generation.has(Generation::DESTINATIONS)) {
                let destination = packet.destination();
                hash = mix(mix(hash ^ destination.high) ^ destination.low);
            }
            let Service { transport, source_port, port, .. } = packet.service();
            hash ^= control.banks[generation.bank()].services.class(transport, source_port, port);
        }
        Self(mix(hash))
    }

    /// Another for the same packets as those of `slot`, which the fast path never looks for.
    #[inline(always)]
    pub fn after(slot: &Slot) -> Self {
        Self(mix(slot.tag ^ u64::from(slot.set | 1)))
    }
}

#[inline(always)]
fn tells_hosts_apart(source: Address, generation: Generation) -> bool {
    generation.has(Generation::FINE_IPV6) || source.is_link_local()
}
