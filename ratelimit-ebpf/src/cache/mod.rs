//! Finds a packet's entry in this CPU's verdict cache.

pub mod fill;

use core::intrinsics::{likely, unlikely};

use ratelimit_common::{
    address::{Address, Family},
    control::Control,
    hash::mix,
    policy::Generation,
    shared::Shared,
    state::{CacheEntry, CacheShape, EntryIndex, Flags, Probe, SourceKey, Tag, WAYS},
    time::{SECOND, Tick},
};

use crate::{
    clock,
    context::Context,
    maps::{CACHE, CACHE_KEYS, setting},
    parse::{Headers, Service},
};

/// Each of these also returns the entry that was found.
#[inline(always)]
pub fn probe_packet(
    packet: &impl Headers,
    control: &Control,
    (source_changes, generation): (u64, Generation),
    (cpu, tick): (u32, Tick),
) -> (Probe, Option<&'static CacheEntry>) {
    let hash = fingerprint(packet, control, generation);
    search(Tag::new(hash, source_changes + generation.changes(), tick), shape().set(cpu, hash))
}

/// For the bucket of a rule's `network` limit.
#[inline(always)]
pub fn probe_network(cx: &Context, hash: u64) -> (Probe, Option<&'static CacheEntry>) {
    search(Tag::new(hash, cx.generation.changes(), cx.clock.tick()), shape().set(cx.cpu, hash))
}

/// In the same set as the enforcing rule's entry, so that it costs no further wait for memory.
#[inline(always)]
pub fn probe_dry_rule(enforcing: &Probe) -> Probe {
    search(enforcing.tag.for_dry_rule(), enforcing.set).0
}

/// Looks in the packet's own set, and then in its neighbour, into which a full set overflows.
#[inline(always)]
fn search(tag: Tag, set: u32) -> (Probe, Option<&'static CacheEntry>) {
    for set_now in [set, set ^ 1] {
        let Some(ways) = CACHE.get(set_now) else { break };
        for (way, entry) in (0..).zip(&ways.0) {
            if likely(entry.matches(tag)) {
                return (Probe { tag, set, found: EntryIndex::new(set_now, way) }, Some(entry));
            }
        }
        // A set fills from its first way.
        if likely(ways.0[WAYS - 1].is_empty()) {
            break;
        }
    }
    (Probe { tag, set, found: EntryIndex::NONE }, None)
}

#[inline(always)]
pub fn entry(index: EntryIndex) -> Option<&'static CacheEntry> {
    if index == EntryIndex::NONE { None } else { Some(index.way_in(&CACHE.get(index.set())?.0)) }
}

#[inline(always)]
fn key(index: EntryIndex) -> Option<&'static Shared<SourceKey>> {
    Some(index.way_in(&CACHE_KEYS.get(index.set())?.0))
}

/// The entry that was found, if it counts for `owner`.
#[inline(always)]
pub fn entry_of(probe: &Probe, owner: &SourceKey) -> Option<&'static CacheEntry> {
    let entry = entry(probe.found)?;
    if unlikely(entry.flags.get().has(Flags::TIMED)) && !key(probe.found)?.get().equals(owner) {
        return None;
    }
    Some(entry)
}

#[inline(always)]
fn shape() -> CacheShape {
    CacheShape {
        online_cpus: setting!(cache.online_cpus),
        sets_per_online_cpu: setting!(cache.sets_per_online_cpu),
    }
}

#[inline(always)]
fn ticks_per_second() -> u16 {
    clock::ticks_in(SECOND)
}

/// A hash that is the same for all packets that the policy cannot tell apart.
#[inline(always)]
fn fingerprint(packet: &impl Headers, control: &Control, generation: Generation) -> u64 {
    let (seed, sender) = (control.seed.get(), packet.sender());
    let mut hash = sender.high ^ seed;
    if packet.ip_version() == Family::IPV6 {
        hash ^= seed << 29;
        if unlikely(tells_hosts_apart(sender, generation) || packet.source().0 == Family::IPV4) {
            hash = mix(hash) ^ sender.low;
        }
    }
    if generation.has(Generation::RULES) {
        hash = mix(hash);
        let (Service { transport, source_port, port, .. }, bank) =
            (packet.service(), control.bank(generation));
        if unlikely(generation.has(Generation::DESTINATIONS)) {
            let destination = packet.destination();
            hash = mix(mix(hash ^ destination.high) ^ destination.low);
        }
        if unlikely(generation.has(Generation::SOURCE_PORTS)) {
            hash ^= u64::from(bank.services.source_ports.class(source_port)) << 32;
        }
        hash ^= bank.services.class(transport, port);
    }
    mix(hash)
}

#[inline(always)]
fn tells_hosts_apart(sender: Address, generation: Generation) -> bool {
    generation.has(Generation::FINE_IPV6) || sender.is_link_local()
}
