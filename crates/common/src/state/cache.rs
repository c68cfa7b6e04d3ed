//! The verdict cache. Each CPU has its own, so a hit needs no hash map, clock or atomic operation.
//!
//! An entry is either a *refusal*, which drops a source until it has earned its next token, or a
//! *lease*, which passes a few packets on tokens that were taken in advance.

use bytemuck::{Pod, Zeroable};

use super::SourceKey;
use crate::{
    hash::position,
    meter::LEASE_LIFE,
    opaque::element,
    outcome::CounterId,
    shared::Shared,
    time::{SECOND, Tick},
};

pub const WAYS: usize = 4;

/// One line of the processor's cache.
#[repr(C)]
#[derive(Zeroable)]
pub struct CacheSet(pub [CacheEntry; WAYS]);

const _: () = assert!(size_of::<CacheSet>() == 64);

/// Whose packets a set's entries count. A hit never reads these, so they are in a map of their own.
#[repr(C)]
#[derive(Zeroable)]
pub struct CacheKeys(pub [Shared<SourceKey>; WAYS]);

/// One CPU's entries for one rule's total: for earlier sources, and for latecomers.
#[repr(C)]
#[derive(Zeroable)]
pub struct TotalEntries(pub [CacheEntry; 2]);

/// How the sets are divided among the CPUs. Small guests often advertise 128 CPUs that never come
/// online, so those that are offline at the start get only a few sets.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CacheShape {
    /// One more than the highest CPU that is online.
    pub online_cpus: u32,
    /// Even, because sets come in pairs.
    pub sets_per_online_cpu: u32,
}

impl CacheShape {
    const SETS_PER_OFFLINE_CPU: u32 = 256;

    #[inline(always)]
    pub fn set(self, cpu: u32, hash: u64) -> u32 {
        if cpu < self.online_cpus {
            cpu * self.sets_per_online_cpu + position(hash, self.sets_per_online_cpu)
        } else {
            self.sets(cpu) + position(hash, Self::SETS_PER_OFFLINE_CPU)
        }
    }

    /// The sets of the first `cpus` CPUs, which include all online ones.
    #[inline(always)]
    pub fn sets(self, cpus: u32) -> u32 {
        self.online_cpus * self.sets_per_online_cpu
            + (cpus - self.online_cpus) * Self::SETS_PER_OFFLINE_CPU
    }
}

/// What a packet looks for in the cache: a hash of the packet, plus the cache's time.
///
/// That time is the current tick, plus 2^16 for each change that concerns the source. An entry
/// stores the tag at which it expires. So one subtraction shows whether the entry is for this
/// packet, whether the policy has changed since, and whether it has expired. With 64 bits, no
/// entry comes back to life when a counter wraps.
#[repr(transparent)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Tag(u64);

impl Tag {
    #[inline(always)]
    pub fn new(hash: u64, changes: u64, tick: Tick) -> Self {
        // The shift drops the bits of the hash that have chosen the set.
        Self((hash.wrapping_add(changes) << 16).wrapping_add(tick.0))
    }
}

#[repr(C)]
#[derive(Zeroable)]
pub struct CacheEntry {
    expires: Shared<Tag>,
    /// The rule, and the outcome of the last drop.
    pub counter: Shared<CounterId>,
    /// The bytes that may still pass. A refusal applies only to packets that are longer.
    pub bytes: Shared<u16>,
    /// Drops that the source's record or tally does not hold yet.
    pub drops: Shared<u16>,
    /// How many more packets a lease may pass, or a refusal with [`Flags::STRIKES`] may drop.
    pub packets: Shared<u8>,
    pub flags: Shared<Flags>,
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Flags(u8);

impl Flags {
    pub const NONE: Self = Self(0);
    /// Its drops count towards a ban.
    pub const STRIKES: Self = Self(1);
    /// It passes packets. Otherwise it is a refusal.
    pub const LEASE: Self = Self(1 << 1);
    /// It counts for a record. Otherwise its drops go to a tally.
    pub const RECORD: Self = Self(1 << 2);
    /// Something that it depends on has an expiry, after which the packets may have another key.
    pub const TIMED: Self = Self(1 << 3);
    /// A packet that it passes is also charged to the source's network.
    pub const NETWORK: Self = Self(1 << 4);
    /// A packet that it passes is also charged to the rule's total.
    pub const TOTAL: Self = Self(1 << 5);
    /// The source came after the total was reached.
    pub const LATECOMER: Self = Self(1 << 6);
    /// A dry rule judges the packets too, and has an entry of its own.
    pub const DRY_RULE: Self = Self(1 << 7);

    pub const SHARED_LIMITS: Self = Self(Self::NETWORK.0 | Self::TOTAL.0);
    /// The entry alone does not decide.
    pub const LINKS: Self = Self(Self::SHARED_LIMITS.0 | Self::DRY_RULE.0);

    /// Whether it has any of `flags`.
    #[inline(always)]
    pub fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }

    #[inline(always)]
    pub fn with(self, flags: Self) -> Self {
        Self(self.0 | flags.0)
    }

    #[inline(always)]
    pub fn when(self, condition: bool) -> Self {
        Self(self.0 * u8::from(condition))
    }
}

impl CacheEntry {
    /// In ticks. More than a lease lives at any tick rate.
    const LONGEST_LIFE: u64 = 8192;
    /// For so many ticks after its expiry an entry is recognised. It is less than a change adds.
    const GRACE: u64 = 1 << 15;

    /// Whether the entry is for these packets under this policy. It may have expired.
    #[inline(always)]
    pub fn matches(&self, tag: Tag) -> bool {
        self.ticks_left(tag).wrapping_add(Self::GRACE) < Self::GRACE + Self::LONGEST_LIFE
    }

    /// Whether it matches, or probably did before a change of policy.
    #[inline(always)]
    pub fn matches_or_did(&self, tag: Tag) -> bool {
        Self::LONGEST_LIFE.wrapping_sub(self.ticks_left(tag)) >> 32 == 0
    }

    /// Whether it was never used.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.expires.get().0 == 0
    }

    /// Whether it is empty, or expired more than `second` ticks ago.
    #[inline(always)]
    pub fn is_idle(&self, now: Tick, second: u16) -> bool {
        let left = self.expiry().wrapping_sub(now.0 as u16);
        self.is_empty()
            || left.wrapping_add(second) > (1 + (LEASE_LIFE / SECOND) as u16) * second + 2
    }

    /// Whether it is for these packets under this policy, and has not expired.
    #[inline(always)]
    pub fn is_live(&self, tag: Tag) -> bool {
        self.ticks_left(tag).wrapping_sub(1) < Self::LONGEST_LIFE - 1
    }

    /// For a live entry: whether it gives the verdict for a packet of `len` bytes.
    #[inline(always)]
    pub fn decides(&self, len: u32) -> bool {
        // A lease counts the drops of the shared limits.
        if self.is_lease() {
            self.can_pass(len) && self.drops.get() != u16::MAX
        } else {
            self.can_drop(len)
        }
    }

    /// For a live lease.
    #[inline(always)]
    pub fn can_pass(&self, len: u32) -> bool {
        self.packets.get() != 0 && len <= self.bytes.get().into()
    }

    /// For a live refusal.
    #[inline(always)]
    pub fn can_drop(&self, len: u32) -> bool {
        self.packets.get() != 0 && len > self.bytes.get().into() && self.drops.get() != u16::MAX
    }

    #[inline(always)]
    pub fn is_lease(&self) -> bool {
        self.flags.get().has(Flags::LEASE)
    }

    /// Whether its source was over its limit when it was filled.
    #[inline(always)]
    pub fn is_refusal(&self) -> bool {
        self.flags.get().has(Flags::STRIKES)
            || (!self.is_lease() && (self.packets.get() != 0 || self.drops.get() != 0))
    }

    /// Gives a packet the verdict of an entry that [decides](Self::decides).
    #[inline(always)]
    pub fn decide(&self, len: u32) -> CounterId {
        if self.is_lease() { self.pass(len) } else { self.count_drop() }
    }

    /// Uses the lease for a packet, and returns where that is counted.
    #[inline(always)]
    pub fn pass(&self, len: u32) -> CounterId {
        self.packets.set(self.packets.get().wrapping_sub(1));
        self.bytes.set(self.bytes.get().wrapping_sub(len as u16));
        self.counter.get().as_passed()
    }

    #[inline(always)]
    pub fn count_drop(&self) -> CounterId {
        self.drops.set(self.drops.get().wrapping_add(1));
        if self.flags.get().has(Flags::STRIKES) {
            self.packets.set(self.packets.get().wrapping_sub(1));
        }
        self.counter.get()
    }

    /// For a drop by a later limit, whose outcome is `counter`.
    #[inline(always)]
    pub fn count_drop_as(&self, counter: CounterId) -> CounterId {
        self.counter.set(counter);
        self.count_drop()
    }

    /// Packets that the record has counted as passed in advance, and that have not come.
    #[inline(always)]
    pub fn unused_passes(&self) -> u8 {
        if self.is_lease() && self.flags.get().has(Flags::RECORD) { self.packets.get() } else { 0 }
    }

    /// The low bits of the tick at which it expires.
    #[inline(always)]
    pub fn expiry(&self) -> u16 {
        self.expires.get().0 as u16
    }

    /// Negative, as an `i64`, once it has expired.
    #[inline(always)]
    pub fn ticks_left(&self, tag: Tag) -> u64 {
        self.expires.get().0.wrapping_sub(tag.0)
    }

    /// Makes it the entry for `tag`, for `ticks` from now. Its drops stay.
    #[inline(always)]
    pub fn fill(&self, tag: Tag, verdict: CachedVerdict) {
        self.expires.set(Tag(tag.0.wrapping_add(verdict.ticks.into())));
        self.counter.set(verdict.counter);
        self.bytes.set(verdict.bytes);
        self.packets.set(verdict.packets);
        self.flags.set(verdict.flags);
    }

    /// Leaves an entry that still matches, but decides nothing and holds no counts or tokens.
    #[inline(always)]
    pub fn clear(&self) {
        self.drops.set(0);
        self.packets.set(0);
        self.flags.set(Flags(self.flags.get().0 & !Flags::LEASE.with(Flags::STRIKES).0));
    }
}

/// What is put in a [`CacheEntry`], whose fields these are.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CachedVerdict {
    pub ticks: u16,
    pub counter: CounterId,
    pub bytes: u16,
    pub packets: u8,
    pub flags: Flags,
}

/// A set, and a way in it.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct EntryIndex(u32);

impl EntryIndex {
    pub const NONE: Self = Self(u32::MAX);

    #[inline(always)]
    pub fn new(set: u32, way: u32) -> Self {
        Self(set * WAYS as u32 + way)
    }

    #[inline(always)]
    pub fn set(self) -> u32 {
        self.0 / WAYS as u32
    }

    /// This entry's element of a [`CacheSet`] or of [`CacheKeys`].
    #[inline(always)]
    pub fn way_in<T>(self, ways: &[T; WAYS]) -> &T {
        element(ways, self.0)
    }
}

/// Where some packets' entry is, or would go.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Place {
    pub tag: Tag,
    pub set: u32,
}

impl Place {
    /// For a packet whose verdict must be neither taken from the cache nor put in it.
    pub const NONE: Self = Self { tag: Tag(0), set: u32::MAX };
    /// For a fragment in a plain frame, whose place depends on its datagram.
    pub const OF_FRAGMENT: Self = Self { tag: Tag(0), set: u32::MAX - 1 };

    /// Moves the tag on to `now`, which may be a few ticks after it was made.
    #[inline(always)]
    pub fn at(self, now: Tick) -> Self {
        let late_by = (now.0 as u16).wrapping_sub(self.tag.0 as u16);
        Self { tag: Tag(self.tag.0.wrapping_add(late_by.into())), ..self }
    }

    /// That of the same packets' entry for a dry rule. It is in the same set, so that it costs no
    /// further wait for memory.
    #[inline(always)]
    pub fn for_dry_rule(self) -> Self {
        Self { tag: Tag(self.tag.0.wrapping_add(0x9e37_79b9_7f4a << 16)), ..self }
    }
}

/// A [`Place`] that has been looked at.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Probe {
    pub tag: Tag,
    pub set: u32,
    /// The entry that matches the tag, or did before a change of policy. It may have expired.
    pub found: EntryIndex,
}
