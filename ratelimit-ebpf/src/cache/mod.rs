//! Finds a packet's entry in this CPU's verdict cache.

pub mod fill;

use core::intrinsics::{likely, unlikely};

use ratelimit_common::{
    address::{Address, Family},
    control::Control,
    flow::Connection,
    hash::mix,
    opaque::element,
    policy::{Generation, Rule, RuleSlot},
    shared::Shared,
    state::{CacheEntry, CacheShape, EntryIndex, Flags, Place, Probe, SourceKey, Tag, WAYS},
    time::{SECOND, Tick},
};

use crate::{
    clock,
    maps::{CACHE, CACHE_KEYS, TOTAL_CACHE, setting},
    parse::{Headers, Service},
};

/// `tokens` are the packets that it is charged for.
#[inline(always)]
pub fn place_of_packet(
    (packet, connection, tokens): (&impl Headers, Connection, u32),
    control: &Control,
    (source_changes, generation): (u64, Generation),
    (cpu, tick): (u32, Tick),
) -> Place {
    let hash = fingerprint(packet, (connection, tokens), control, generation);
    Place {
        tag: Tag::new(hash, source_changes + generation.changes(), tick),
        set: shape().set(cpu, hash),
    }
}

/// For the bucket of a rule's `network` limit.
#[inline(always)]
pub fn place_of_network(
    (family, source): (Family, Address),
    rule: &Rule,
    (control, generation): (&Control, Generation),
    (cpu, tick): (u32, Tick),
) -> Place {
    let (seed, network) = (control.seed.get(), source.network(rule.network_prefix[family.index()]));
    // Apart from every class of service.
    let class = u64::from(rule.id.0) << 1 | 1 << 44 | family.index() as u64;
    let mut hash = network.high ^ seed ^ class.wrapping_mul(seed | 1);
    if unlikely(network.low != 0) {
        hash = mix(hash) ^ network.low;
    }
    let hash = mix(hash);
    Place { tag: Tag::new(hash, generation.changes(), tick), set: shape().set(cpu, hash) }
}

/// The entry for a rule's total has a fixed place. It need not match the tag.
#[inline(always)]
pub fn total(
    rule: RuleSlot,
    is_latecomer: bool,
    generation: Generation,
    (cpu, tick): (u32, Tick),
) -> Option<(Tag, &'static CacheEntry)> {
    let entries = TOTAL_CACHE.get(cpu * u32::from(RuleSlot::COUNT) + u32::from(rule.0))?;
    Some((Tag::new(1, generation.changes(), tick), element(&entries.0, is_latecomer)))
}

#[inline(always)]
pub fn live_entry(place: Place) -> Option<&'static CacheEntry> {
    search(place.set, |entry| entry.is_live(place.tag)).map(|(_, entry)| entry)
}

#[inline(always)]
pub fn probe(Place { tag, set }: Place) -> Probe {
    let found =
        search(set, |entry| entry.matches_or_did(tag)).map_or(EntryIndex::NONE, |(index, _)| index);
    Probe { tag, set, found }
}

/// Looks in one set, and then in its neighbour, into which a full set overflows.
#[inline(always)]
fn search(
    set: u32,
    is_wanted: impl Fn(&CacheEntry) -> bool,
) -> Option<(EntryIndex, &'static CacheEntry)> {
    for set in [set, set ^ 1] {
        let ways = &CACHE.get(set)?.0;
        for (way, entry) in (0..).zip(ways) {
            if likely(is_wanted(entry)) {
                return Some((EntryIndex::new(set, way), entry));
            }
        }
        // A set fills from its first way.
        if likely(ways[WAYS - 1].is_empty()) {
            break;
        }
    }
    None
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
    let is_sure = entry.matches(probe.tag) && !entry.flags.get().has(Flags::TIMED);
    (likely(is_sure) || key(probe.found)?.get().equals(owner)).then_some(entry)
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
fn fingerprint(
    packet: &impl Headers,
    (connection, tokens): (Connection, u32),
    control: &Control,
    generation: Generation,
) -> u64 {
    let (seed, sender) = (control.seed.get(), packet.sender());
    let mut hash = sender.high ^ seed;
    if packet.ip_version() == Family::IPV6 {
        hash ^= seed << 29;
        if unlikely(tells_hosts_apart(sender, generation) || packet.source().0 == Family::IPV4) {
            hash = mix(hash) ^ sender.low;
        }
    }
    if generation.has(Generation::RULES) {
        let (service @ Service { source_port, port, .. }, bank) =
            (packet.service(), control.bank(generation));
        let mut class = bank.services.class(service.transport_in(connection), port as u16);
        if unlikely(generation.has(Generation::SOURCE_PORTS | Generation::DESTINATIONS)) {
            class |= u64::from(bank.services.source_ports.class(source_port as u16)) << 28;
            if generation.has(Generation::DESTINATIONS) {
                let destination = packet.destination();
                hash = mix(mix(mix(hash) ^ destination.high) ^ destination.low);
            }
        }
        // Without the seed, nobody can find an address that makes up for another class.
        hash ^= class.wrapping_mul(seed | 1);
    }
    if unlikely(connection.is_exempt() || tokens != 1) {
        hash = mix(hash ^ seed) ^ u64::from(tokens << 8 | connection.0);
    }
    mix(hash)
}

#[inline(always)]
fn tells_hosts_apart(sender: Address, generation: Generation) -> bool {
    generation.has(Generation::FINE_IPV6) || sender.is_link_local()
}
