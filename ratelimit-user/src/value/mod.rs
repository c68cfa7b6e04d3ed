//! The values that users type.

use std::{num::NonZeroU64, time::Duration};

/// `count` packets in every `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub count: NonZeroU64,
    pub period: Duration,
}

/// Bytes a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bandwidth(pub NonZeroU64);

/// A number of packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Burst(pub NonZeroU64);

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ByteSize(pub NonZeroU64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Algorithm {
    #[default]
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingWindow,
}
