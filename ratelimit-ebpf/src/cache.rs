//! Reads and fills this CPU's verdict cache.

use core::intrinsics::{likely, unlikely};

use aya_ebpf::helpers::bpf_get_prandom_u32;
use ratelimit_common::{
    address::Family,
    hash::{mix, position},
    opaque::element,
    outcome::{CounterId, Reason, Verdict},
    policy::{Bank, Generation},
    state::{CacheEntry, CacheSet, Record, SourceKey},
    time::{MILLISECOND, SECOND, Tick},
};

use crate::{
    case::Case,
    clock::tick_nanos,
    limit::records,
    maps::{self, CACHE, CACHE_KEYS, TALLIES, setting},
    packet::Packet,
};

/// Coming back to its record this often keeps a heavy source fresh in the LRU.
pub const LONGEST_HOLD: u64 = SECOND;
/// A flood can turn the probation table over in half a second.
pub const LONGEST_HOLD_ON_PROBATION: u64 = 50 * MILLISECOND;
/// More than the longest hold at any tick rate.
const LIVE_TICKS: u32 = 2048;
/// A source that finds its set busy takes a place once in this many drops, so that heavy sources
/// get in at once and light ones do not keep pushing each other out.
const DROPS_PER_EVICTION: u32 = 64;
const LEN_MASK: u64 = 0xffff;

/// Where the verdict is for all packets that the policy cannot tell from one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slot {
    tag: u64,
    set: u32,
}

pub struct Hit {
    /// The entry with this tag.
    pub entry: Option<&'static CacheEntry>,
    /// Whether it drops this packet.
    pub live: bool,
}

impl Slot {
    #[inline(always)]
    pub fn of(packet: &Packet, generation: Generation, bank: &Bank, cpu: u32) -> Self {
        let mut hash = packet.source.high ^ generation.0;
        if packet.family == Family::IPV6 {
            hash ^= generation.0.rotate_left(29);
            if unlikely(tells_hosts_apart(packet, generation)) {
                hash = mix(hash) ^ packet.source.low;
            }
        }
        if generation.has(Generation::RULES) {
            let class = bank.services.class(packet.transport, packet.source_port, packet.port);
            hash = mix(hash) ^ class;
            if unlikely(generation.has(Generation::DESTINATIONS)) {
                hash = mix(mix(hash) ^ packet.destination.high) ^ packet.destination.low;
            }
        }
        let hash = mix(hash);
        let sets = setting!(cache_sets_per_cpu);
        Self { tag: hash << 16, set: cpu * sets + position(hash, sets) }
    }

    #[inline(always)]
    pub fn find(self, len: u32, tick: Tick) -> Option<Hit> {
        for entry in &CACHE.get(self.set)?.0 {
            let min_len = entry.tag_and_len.get() ^ self.tag;
            if likely(min_len <= LEN_MASK) {
                let live = min_len <= len.into()
                    && entry.expires.get().is_within(LIVE_TICKS, tick)
                    && entry.pending.get() != u16::MAX;
                return Some(Hit { entry: Some(entry), live });
            }
        }
        Some(Hit { entry: None, live: false })
    }

    /// Moves the drops that are pending for these packets into their record, while it is at hand.
    #[inline(always)]
    pub fn settle(self, record: &Record, key: &SourceKey) {
        if let Some(Hit { entry: Some(entry), .. }) = self.find(0, Tick(0))
            && is_counted_in(entry, key)
        {
            record.dropped.add(entry.pending.get().into());
            entry.pending.set(0);
        }
    }
}

impl Hit {
    /// Counts the packet if the entry drops it without more ado.
    #[inline(always)]
    pub fn take_drop(&self, needs_lookup: impl Fn() -> bool) -> Option<CounterId> {
        let entry = self.entry?;
        if unlikely(!self.live || needs_lookup()) {
            return None;
        }
        entry.pending.set(entry.pending.get() + 1);
        Some(entry.counter.get())
    }

    /// Whether a reply to the host's own connection would get past this entry.
    #[inline(always)]
    pub fn spares_own_connections(&self) -> bool {
        self.entry
            .is_some_and(|entry| entry.counter.get().verdict() != Verdict::drop(Reason::Denied))
    }
}

#[inline(always)]
fn tells_hosts_apart(packet: &Packet, generation: Generation) -> bool {
    generation.has(Generation::FINE_IPV6) || packet.source.is_link_local()
}

#[inline(always)]
fn is_counted_in(entry: &CacheEntry, key: &SourceKey) -> bool {
    let counter = entry.counter.get();
    counter.verdict().is_by_limit() && counter.rule() == key.rule().slot()
}

/// Caches the case's hold. A drop that no record has counted becomes the entry's first.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn remember(case: *const Case, counter: u32) -> u32 {
    // SAFETY: the verifier lets only null or a whole `Case` in.
    let case = unsafe { case.as_ref() };
    case.and_then(|case| fill(case, bytemuck::cast(counter as u16))).is_some().into()
}

#[inline(always)]
fn fill(case: &Case, counter: CounterId) -> Option<()> {
    // A ban can be finer than the policy that has replaced its rule.
    if case.key.prefix() > 64 && !tells_hosts_apart(&case.packet, case.generation) {
        return None;
    }
    let (slot, tick) = (case.slot, case.clock.tick);
    let by_limit = counter.verdict().is_by_limit();
    let set = CACHE.get(slot.set)?;
    let own = set.0.iter().position(|entry| entry.tag_and_len.get() ^ slot.tag <= LEN_MASK);
    let way = own.or_else(|| vacancy(set, tick))? as u64;
    let entry = element(&set.0, way);

    let same_account = own.is_some()
        && entry.pending.get() != u16::MAX
        && if by_limit { is_counted_in(entry, &case.key) } else { entry.counter.get() == counter };
    if !same_account {
        let key = element(&CACHE_KEYS.get(slot.set)?.0, way);
        flush(entry, key.get());
        key.set(case.key);
    }

    let hold = case.hold;
    let nanos = hold.nanos.min(LONGEST_HOLD);
    // Rounding up is safe only for a source that is known to be over its limit.
    let overrun = u64::from(hold.may_overrun != 0 && own.is_some());
    let ticks = (nanos / tick_nanos() + overrun)
        .min((case.clock.now.until(case.terms_until) / tick_nanos()).saturating_sub(1));
    let min_len = u64::from(hold.min_len);
    entry.tag_and_len.set(slot.tag | min_len.min(LEN_MASK));
    entry.expires.set(tick.plus(if min_len > LEN_MASK { 0 } else { ticks as u32 }));
    entry.counter.set(counter);
    entry.pending.set(entry.pending.get() + u16::from(!by_limit));
    Some(())
}

/// A way that has not been used for a second, or now and then any.
#[inline(always)]
fn vacancy(set: &CacheSet, tick: Tick) -> Option<usize> {
    let second_ago = tick.plus(((SECOND / tick_nanos()) as u32).wrapping_neg());
    let idle = |entry: &CacheEntry| !entry.expires.get().is_within(2 * LIVE_TICKS, second_ago);
    set.0.iter().position(idle).or_else(|| {
        // SAFETY: the helper has no arguments and cannot fail.
        let random = unsafe { bpf_get_prandom_u32() };
        random.is_multiple_of(DROPS_PER_EVICTION).then_some((random >> 16) as usize)
    })
}

#[inline(always)]
fn flush(entry: &CacheEntry, key: SourceKey) {
    let (pending, verdict) = (entry.pending.get(), entry.counter.get().verdict());
    entry.pending.set(0);
    if verdict.is_by_limit() {
        if pending > 0
            && let Some((record, _)) = records::find(key)
        {
            record.dropped.add(pending.into());
        }
    // Single drops stay out, or spoofed sources in a denied range would churn the table.
    } else if pending > 1
        && let Some(tally) = maps::find_or_insert(&TALLIES, key)
    {
        tally.dropped.add(pending.into());
        tally.last_drop.set(verdict);
    }
}
