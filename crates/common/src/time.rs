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

/// The low half of the kernel's jiffies, which wraps five minutes after boot. Its origin is
/// not that of [`Moment`]: only durations carry over.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Tick(pub u32);

impl Tick {
    #[inline(always)]
    pub fn plus(self, ticks: u32) -> Self {
        Self(self.0.wrapping_add(ticks))
    }

    /// Whether `self` is one of the `ticks` ticks that follow `start`.
    #[inline(always)]
    pub fn is_within(self, ticks: u32, start: Self) -> bool {
        self.0.wrapping_sub(start.0).wrapping_sub(1) < ticks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_compare_across_their_wrap() {
        let now = Tick(u32::MAX - 1);
        assert!(now.plus(5).is_within(5, now));
        assert!(!now.plus(6).is_within(5, now));
        assert!(!now.is_within(5, now));
        assert!(!now.is_within(5, now.plus(3)));
    }
}
