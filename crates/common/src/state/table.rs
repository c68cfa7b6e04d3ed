//! Who keeps a record when the table is full.
//!
//! The kernel's LRU maps evict by age, so a flood would push offenders out. The records are
//! therefore in a plain hash map, and each also has a *slot* in an array. The slots are divided into
//! rings. To make room, the program looks at the next few slots of a ring and evicts the record of
//! the lowest [`Rank`].

use bytemuck::{Pod, Zeroable};

use super::{Record, Retention, SourceKey};
use crate::{
    policy::RuleSlot,
    shared::{Shared, Word},
    time::{CoarseMoment, Epoch, Moment},
};

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct SlotIndex(pub u32);

/// The key of the record that was last put here. The slot is free if that record is gone, or has
/// moved to another slot.
#[repr(C)]
#[derive(Zeroable)]
pub struct Slot {
    address: Shared<[u32; 4]>,
    /// The rest of the key. Zero if the slot was never used.
    scope: Word,
}

impl Slot {
    const LOCKED: u64 = 1 << 32;

    /// `None` if the slot was never used.
    #[inline(always)]
    pub fn key(&self) -> Option<SourceKey> {
        let scope = self.scope.get() as u32;
        (scope != 0).then(|| SourceKey { address: self.address.get(), scope })
    }

    /// Fails if another CPU has it.
    #[inline(always)]
    pub fn lock(&self) -> bool {
        let seen = self.scope.get() & !Self::LOCKED;
        self.scope.replace(seen, seen | Self::LOCKED)
    }

    #[inline(always)]
    pub fn set_and_unlock(&self, key: &SourceKey) {
        self.address.set(key.address);
        // An atomic operation, so that no CPU sees the lock open before the address is written.
        self.scope.replace(self.scope.get(), key.scope.into());
    }
}

/// A part of the slots.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ring(pub u32);

impl Ring {
    /// `max_sources` slots. No flood can evict from it.
    pub const MAIN: Self = Self(0);
    /// For sources that come in a flood, or find no room in the main ring.
    pub const PROBATION: Self = Self(1);
    const RESERVES: u32 = 16;
    pub const COUNT: usize = 2 + Self::RESERVES as usize;

    /// For a rule's new sources when the offenders of other rules fill both of the above.
    #[inline(always)]
    pub fn reserve(rule: RuleSlot) -> Self {
        Self(2 + u32::from(rule.0) % Self::RESERVES)
    }
}

/// The number of slots in each ring.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct TableShape {
    pub main: u32,
    pub probation: u32,
    pub reserve: u32,
}

impl TableShape {
    #[inline(always)]
    pub fn slots(self) -> u32 {
        self.main + self.probation + Ring::RESERVES * self.reserve
    }

    /// The slot that `hand` points to. The hand only ever counts up.
    #[inline(always)]
    pub fn slot(self, ring: Ring, hand: u64) -> SlotIndex {
        let (first, len) = match ring {
            Ring::MAIN => (0, self.main),
            Ring::PROBATION => (self.main, self.probation),
            Ring(reserve) => {
                (self.main + self.probation + (reserve - 2) * self.reserve, self.reserve)
            }
        };
        SlotIndex(first + (hand % u64::from(len.max(1))) as u32)
    }

    #[inline(always)]
    pub fn tier(self, slot: SlotIndex) -> Tier {
        if slot.0 < self.main { Tier::Main } else { Tier::Probation }
    }
}

/// The reserves count as probation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Main,
    Probation,
}

/// How much would be lost by evicting a record.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(pub u32);

impl Rank {
    /// No record, or one that is full and has been idle for nine minutes.
    pub const FREE: Self = Self(0);
    /// Full again after one packet. Only the fact that the source is known would be lost.
    pub const ONE_PACKET: Self = Self(1);
    pub const TWO_PACKETS: Self = Self(2);
    /// Not yet full after one packet, and likely forged. The source would gain that packet.
    pub const OWES_ONE: Self = Self(3);
    pub const OWES_TWO: Self = Self(4);
    /// Not yet full, and has probably been evicted before. Without this rank, a source that sends
    /// more slowly than a ring turns over would be new each time.
    pub const OWES_AGAIN: Self = Self(5);
    /// Full again after three packets or more.
    pub const CLIENT: Self = Self(6);
    /// Not full, and has sent three packets or its whole burst; or has a lease, which a new record
    /// would not know of. It is never evicted.
    pub const PROTECTED: Self = Self(7);

    /// From so many packets on, a source does not look forged.
    pub const CLIENT_PACKETS: u64 = 3;

    /// `longest_refill_time` is that of the limits that its rule has now. They may have been
    /// relaxed or removed since the record was last written.
    #[inline(always)]
    pub fn of(record: &Record, now: Moment, longest_refill_time: u64) -> Self {
        if record.leases.period().is_in_use(now) {
            return Self::PROTECTED;
        }
        let now = CoarseMoment::at(now);
        let idle = record.last_seen.get().nanos_until(now).max(0) as u64;
        let packets = record.packets_seen().clamp(1, Self::CLIENT_PACKETS) as u32;
        let is_client = u64::from(packets) == Self::CLIENT_PACKETS;
        if now.nanos_until(record.full_at.get()) > 0 && idle < longest_refill_time {
            match record.retention.get() {
                _ if is_client => Self::PROTECTED,
                Retention::SPENT_BURST => Self::PROTECTED,
                Retention::CAME_BACK => Self::OWES_AGAIN,
                _ => Self(Self::TWO_PACKETS.0 + packets),
            }
        } else if idle >= Epoch::NANOS {
            Self::FREE
        } else if is_client {
            Self::CLIENT
        } else {
            Self(packets)
        }
    }

    #[inline(always)]
    pub fn owes_tokens(self) -> bool {
        Self::OWES_ONE <= self && self <= Self::OWES_AGAIN
    }
}
