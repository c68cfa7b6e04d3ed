//! A source's entry in the hash maps.

use bytemuck::{Pod, Zeroable};

use crate::{
    address::{Address, Family},
    hash::mix,
    outcome::Verdict,
    policy::RuleId,
    shared::{Shared, Word},
    time::Moment,
};

/// What a key's record measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Source,
    Network,
    /// Drops on the way to a ban.
    Strikes,
    PacketCells,
    ByteCells,
}

/// Which of two tables holds a record. Whoever comes during a flood is put on probation,
/// where it can push out only its like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Established,
    Probation,
}

impl Tier {
    #[inline(always)]
    pub fn new(on_probation: bool) -> Self {
        if on_probation { Self::Probation } else { Self::Established }
    }
}

/// A network within one rule.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct SourceKey {
    address: [u32; 4],
    /// From the top: rule, kind, family, prefix length.
    scope: u32,
}

impl SourceKey {
    const KIND: u32 = 7 << 9;

    #[inline(always)]
    pub fn new(rule: RuleId, family: Family, address: Address, prefix: u8) -> Self {
        let Address { high, low } = address.network(prefix);
        Self {
            address: [high as u32, (high >> 32) as u32, low as u32, (low >> 32) as u32],
            scope: rule.0 << 12 | (family.index() as u32) << 8 | u32::from(prefix),
        }
    }

    #[inline(always)]
    pub fn of_kind(self, kind: Kind) -> Self {
        Self { scope: self.scope & !Self::KIND | (kind as u32) << 9, ..self }
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.of_kind(kind) == *self
    }

    #[inline(always)]
    pub fn without_rule(self) -> Self {
        Self { scope: self.scope & 0xfff, ..self }
    }

    #[inline(always)]
    pub fn rule(&self) -> RuleId {
        RuleId(self.scope >> 12)
    }

    #[inline(always)]
    pub fn family(&self) -> Family {
        Family::from_bit(self.scope >> 8)
    }

    #[inline(always)]
    pub fn prefix(&self) -> u8 {
        self.scope as u8
    }

    #[inline(always)]
    pub fn address(&self) -> Address {
        let half = |at: usize| u64::from(self.address[at + 1]) << 32 | u64::from(self.address[at]);
        Address { high: half(0), low: half(2) }
    }

    #[inline(always)]
    pub fn hash(&self, seed: u64) -> u64 {
        let Address { high, low } = self.address();
        let hash = mix(mix(high ^ seed) ^ low.wrapping_add(u64::from(self.scope) << 17));
        hash ^ hash >> 32
    }
}

/// When a record was made, in units of 67 ms.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Birth(u32);

impl Birth {
    pub const UNSET: Self = Self(0);

    #[inline(always)]
    pub fn at(now: Moment) -> Self {
        Self((now.0 >> 26) as u32)
    }

    /// By a margin, since a surge's first packets still find the total calm.
    #[inline(always)]
    pub fn is_well_before(self, other: Self) -> bool {
        other.0.wrapping_sub(self.0) as i32 > 2
    }
}

/// The state of two meters, which means nothing under any other two.
#[repr(C)]
#[derive(Zeroable)]
pub struct Buckets {
    pub first: Word,
    pub second: Word,
    pub version: Shared<u32>,
    /// Here because the words would leave its place unused.
    pub born: Shared<Birth>,
}

impl Buckets {
    #[inline(always)]
    pub fn version_of(first: &crate::meter::Meter, second: &crate::meter::Meter) -> u32 {
        first.version ^ second.version.rotate_left(1)
    }

    /// Fills both buckets if they were last used under another version. Of several CPUs that
    /// race here, none undoes what another has taken since.
    #[inline(always)]
    pub fn restart_for(&self, version: u32) {
        if self.version.get() == version {
            return;
        }
        let (first, second) = (self.first.get(), self.second.get());
        if self.version.get() != version {
            self.first.replace(first, 0);
            self.second.replace(second, 0);
            self.version.set(version);
        }
    }
}

#[repr(C)]
#[derive(Zeroable)]
pub struct Record {
    /// Packets and bytes. Without a limit on bytes, the second word is the receipt for instalments.
    pub buckets: Buckets,
    pub passed: Word,
    /// Without those that are still pending in a verdict cache.
    pub dropped: Word,
    /// The minute of the last drop, to tell when a source starts to be limited.
    pub limited_in: Shared<u32>,
    pub last_drop: Shared<Verdict>,
    /// The epoch in which the sieve last noted this source as known.
    pub marked_in: Shared<super::Epoch>,
    _padding: [u8; 2],
}

impl Record {
    /// Notes a drop, and tells whether it is the first for a minute or two.
    #[inline(always)]
    pub fn starts_being_limited(&self, now: Moment) -> bool {
        let minute = (now.0 >> 36) as u32 + 2;
        let last = self.limited_in.get();
        self.limited_in.update(minute);
        minute > last + 1
    }
}

/// The drops of a source that no limit judged: one that is denied, banned or dropped by a rule.
#[repr(C)]
#[derive(Zeroable)]
pub struct Tally {
    pub dropped: Word,
    pub last_drop: Shared<Verdict>,
    _padding: [u8; 7],
}
