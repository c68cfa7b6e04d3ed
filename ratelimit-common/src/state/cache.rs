//! The verdict cache. A refusal tells how long it will stand, and for that long the source is
//! dropped from one cache line of this CPU, with no hash lookup, clock or shared write.

use bytemuck::Zeroable;

use super::SourceKey;
use crate::{outcome::CounterId, shared::Shared, time::Tick};

pub const WAYS: usize = 4;

#[repr(C)]
#[derive(Zeroable)]
pub struct CacheSet(pub [CacheEntry; WAYS]);

#[repr(C)]
#[derive(Zeroable)]
pub struct CacheEntry {
    /// 48 bits of the tag (the set stands for the rest), over the least length that is dropped.
    pub tag_and_len: Shared<u64>,
    pub expires: Shared<Tick>,
    /// Drops that the source's record does not hold yet.
    pub pending: Shared<u16>,
    pub counter: Shared<CounterId>,
}

/// Whose drops a set's entries count. Hits never touch these, so they are kept apart.
#[repr(C)]
#[derive(Zeroable)]
pub struct CacheKeys(pub [Shared<SourceKey>; WAYS]);

const _: () = assert!(size_of::<CacheSet>() == 64);
