//! The kernel's clocks.

use bytemuck::{Pod, Zeroable};

/// A moment on `CLOCK_MONOTONIC`, in nanoseconds.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Moment(pub u64);

impl Moment {
    /// The end of something that has none.
    pub const NEVER: Self = Self(u64::MAX);
}
