//! The kernel's clocks.

use bytemuck::{Pod, Zeroable};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000 * MILLISECOND;

/// A moment on `CLOCK_MONOTONIC`, in nanoseconds.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Moment(pub u64);

impl Moment {
    /// The end of something that has none.
    pub const NEVER: Self = Self(u64::MAX);

    #[inline(always)]
    pub fn plus(self, nanos: u64) -> Self {
        Self(self.0.wrapping_add(nanos))
    }

    /// Nanoseconds from here to `later`; none if that is past.
    #[inline(always)]
    pub fn until(self, later: Self) -> u64 {
        later.0.saturating_sub(self.0)
    }
}

/// The kernel's jiffies, which count 1 to 10 ms each. Their origin is not that of [`Moment`], so
/// only durations convert.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Tick(pub u64);

/// A [`Moment`] in units of 67 ms. It wraps after nine years, so compare it by its differences.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct CoarseMoment(u32);

impl CoarseMoment {
    pub const UNSET: Self = Self(0);
    const SHIFT: u32 = 26;
    /// Two years, well within the differences that compare correctly.
    const FARTHEST: u64 = 1 << 56;

    #[inline(always)]
    pub fn at(now: Moment) -> Self {
        Self((now.0 >> Self::SHIFT) as u32)
    }

    /// The first unit that starts more than `nanos` after `now`.
    #[inline(always)]
    pub fn after(now: Moment, nanos: u64) -> Self {
        Self(Self::at(now.plus(nanos.min(Self::FARTHEST))).0.wrapping_add(1))
    }

    /// Negative if `later` is earlier.
    #[inline(always)]
    pub fn nanos_until(self, later: Self) -> i64 {
        i64::from(later.0.wrapping_sub(self.0) as i32) << Self::SHIFT
    }

    /// By a margin of about 200 ms.
    #[inline(always)]
    pub fn is_well_before(self, other: Self) -> bool {
        other.0.wrapping_sub(self.0) as i32 > 2
    }

    /// A number that changes about once a second.
    #[inline(always)]
    pub fn second(self) -> u32 {
        self.0 >> (30 - Self::SHIFT)
    }

    #[inline(always)]
    pub fn epoch(self) -> Epoch {
        Epoch((self.0 >> (Epoch::SHIFT - Self::SHIFT)) as u8)
    }
}

/// A period of nine minutes, by which the admission filter forgets sources.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Epoch(pub u8);

impl Epoch {
    const SHIFT: u32 = 39;
    pub const NANOS: u64 = 1 << Self::SHIFT;

    #[inline(always)]
    pub fn at(now: Moment) -> Self {
        CoarseMoment::at(now).epoch()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coarse_moments_compare_across_their_wrap() {
        let before = Moment((1 << 58) - SECOND);
        let (now, later) = (CoarseMoment::at(before), CoarseMoment::after(before, 5 * SECOND));
        assert!((5 * SECOND..6 * SECOND).contains(&now.nanos_until(later).cast_unsigned()));
        assert!(later.nanos_until(now) < 0);
        assert!(now.nanos_until(CoarseMoment::after(before, u64::MAX)) > 0);
    }
}
