//! Token leases. A cache entry takes a few tokens at once, and passes packets on them without
//! going back to the record.
//!
//! The record counts its leases, so that all of them together hold at most 1% of the burst. That
//! bounds the error in both directions: the tokens that a source can use on top of a refilled
//! bucket, and the tokens that it cannot reach because another entry has them.

use bytemuck::{Pod, Zeroable};

use super::Meter;
use crate::{
    opaque::opaque,
    shared::Word,
    time::{Moment, SECOND},
};

/// Long enough for a client that sends a packet a second to use its lease. An entry that its source
/// has left keeps the others from having that lease for as long.
pub const LEASE_LIFE: u64 = 8 * SECOND;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct LeaseSize {
    /// Zero if the meter gives no leases.
    pub tokens: u16,
    /// How many leases may be out at once.
    pub holders: u16,
}

impl LeaseSize {
    /// With fewer packets than this, a lease costs more than it saves.
    const FEWEST: u64 = 4;
    /// With this many, the visit to the record is a negligible part of a packet's cost.
    pub const MOST_PACKETS: u16 = 128;
    pub const MOST_BYTES: u16 = u16::MAX;
    const MOST_HOLDERS: u64 = u8::MAX as u64;
    pub const UNLIMITED: Self = Self { tokens: u16::MAX, holders: Self::MOST_HOLDERS as u16 };

    /// Divides 1% of the burst into leases of up to `most` tokens, for `holders` if there is enough.
    /// Slow limits get none: a lease holds no more than a second's tokens.
    pub fn new(meter: &Meter, count: u64, period: u64, holders: u32, most: u16) -> Self {
        let per_second = u128::from(count) * u128::from(SECOND) / u128::from(period.max(1));
        let spare = u128::from(meter.burst / 100).min(per_second) as u64;
        if spare < Self::FEWEST {
            return Self::zeroed();
        }
        let share = (spare / u64::from(holders.max(1))).max(2 * Self::FEWEST);
        let tokens = share.min(spare).min(most.into());
        Self { tokens: tokens as u16, holders: (spare / tokens).min(Self::MOST_HOLDERS) as u16 }
    }
}

/// The leases that are out on one record. They all expire together.
///
/// From the top: the end of the period in units of 2^20 ns (40 bits), the low bits of the tick at
/// which the entries expire (16), and the number of holders (8).
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeasePeriod(u64);

impl LeasePeriod {
    const UNIT_SHIFT: u32 = 20;
    const END_SHIFT: u32 = 24;

    /// The entries must have expired by `end`, which is rounded down to about a millisecond.
    #[inline(always)]
    pub fn new(end: Moment, expiry: u16) -> Self {
        Self(end.0 >> Self::UNIT_SHIFT << Self::END_SHIFT | u64::from(expiry) << 8)
    }

    /// `now` supplies the high bits that are not stored.
    #[inline(always)]
    pub fn end(self, now: Moment) -> Moment {
        const SPARE_BITS: u32 = LeasePeriod::END_SHIFT - LeasePeriod::UNIT_SHIFT;
        let end = self.0 >> Self::END_SHIFT << Self::END_SHIFT;
        now.plus((end.wrapping_sub(now.0 << SPARE_BITS) as i64 >> SPARE_BITS) as u64)
    }

    /// Whether some entry may still pass packets on a lease.
    #[inline(always)]
    pub fn is_in_use(self, now: Moment) -> bool {
        self.holders() != 0 && now < self.end(now)
    }

    #[inline(always)]
    pub fn expiry(self) -> u16 {
        (self.0 >> 8) as u16
    }

    #[inline(always)]
    pub fn holders(self) -> u16 {
        (self.0 as u8).into()
    }
}

#[repr(transparent)]
#[derive(Zeroable)]
pub struct Leases(Word);

/// Leases are only an optimisation, so a CPU that keeps losing the race does without.
const TRIES: u64 = 3;

impl Leases {
    #[inline(always)]
    pub fn period(&self) -> LeasePeriod {
        LeasePeriod(self.0.get())
    }

    /// Becomes a holder in the period `seen`, unless that has changed meanwhile.
    #[inline(always)]
    pub fn join(&self, seen: LeasePeriod) -> bool {
        self.0.replace(seen.0, seen.0 + 1)
    }

    /// Starts `next` with one holder, and writes off the holders of `seen`.
    #[inline(always)]
    pub fn start(&self, seen: LeasePeriod, next: LeasePeriod) -> bool {
        self.0.replace(seen.0, next.0 + 1)
    }

    /// Ends a lease that expires at the tick `expiry`. Returns its period, unless the lease has
    /// been written off: only then may its unused tokens be refunded.
    #[inline(always)]
    pub fn leave(&self, expiry: u16) -> Option<LeasePeriod> {
        for _ in 0..opaque(TRIES) {
            let seen = self.period();
            if seen.holders() == 0 || seen.expiry() != expiry {
                break;
            } else if self.0.replace(seen.0, seen.0 - 1) {
                return Some(seen);
            }
        }
        None
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.0.set(0);
    }
}
