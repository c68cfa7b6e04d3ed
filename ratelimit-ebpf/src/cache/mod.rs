//! Reads this CPU's verdict cache.

pub mod fill;

use core::intrinsics::{likely, unlikely};

use ratelimit_common::{
    address::Family,
    hash::{mix, position},
    opaque::element,
    outcome::CounterId,
    policy::{Control, Generation},
    state::{CacheEntry, CacheSet, WAYS},
    time::Tick,
};

use crate::{
    maps::{CACHE, setting},
    packet::Packet,
};

/// More than the longest hold at any tick rate.
const LIVE_TICKS: u32 = 2048;
const LEN_MASK: u64 = 0xffff;

/// Where the verdict is for all packets that the policy cannot tell from one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slot {
    tag: u64,
    set: u32,
    /// Past the last if no entry has the tag.
    way: u32,
}

impl Slot {
    /// Also returns the entry, if it holds a verdict for this packet now.
    #[inline(always)]
    pub fn probe(
        packet: &Packet,
        control: &Control,
        generation: Generation,
        (cpu, tick): (u32, Tick),
    ) -> Option<(Self, Option<&'static CacheEntry>)> {
        let (hash, sets) = (hash(packet, control, generation), setting!(cache_sets_per_cpu));
        let (tag, set) = (hash << 16, cpu * sets + position(hash, sets));
        for (way, entry) in (0..).zip(&CACHE.get(set)?.0) {
            let min_len = entry.tag_and_len.get() ^ tag;
            if likely(min_len <= LEN_MASK) {
                let live = likely(min_len <= packet.len.into())
                    && likely(entry.expires.get().is_within(LIVE_TICKS, tick))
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
    pub fn ignore_entry(&mut self) {
        self.way = WAYS as u32;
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

/// Counts a packet in the entry that has settled it.
#[inline(always)]
pub fn use_entry(entry: &CacheEntry) -> CounterId {
    entry.uses.set(entry.uses.get() + 1);
    entry.counter.get()
}

#[inline(always)]
fn hash(packet: &Packet, control: &Control, generation: Generation) -> u64 {
    let mut hash = packet.source.high ^ generation.0;
    if packet.family == Family::IPV6 {
        hash ^= generation.0 << 29;
        if unlikely(tells_hosts_apart(packet, generation)) {
            hash = mix(hash) ^ packet.source.low;
        }
    }
    if unlikely(generation.has(Generation::RULES)) {
        let services = &control.banks[generation.bank()].services;
        hash = mix(hash) ^ services.class(packet.transport, packet.source_port, packet.port);
        if unlikely(generation.has(Generation::DESTINATIONS)) {
            hash = mix(mix(hash) ^ packet.destination.high) ^ packet.destination.low;
        }
    }
    mix(hash)
}

#[inline(always)]
fn tells_hosts_apart(packet: &Packet, generation: Generation) -> bool {
    generation.has(Generation::FINE_IPV6) || packet.source.is_link_local()
}
