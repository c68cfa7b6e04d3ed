//! The verdict cache. A refusal tells how long it will stand, and for that long the source is
//! dropped from one cache line of this CPU, with no hash lookup, clock or shared write. A fast
//! source that is well within its limit passes the same way, on tokens taken in advance.

use bytemuck::Zeroable;

use super::{Record, SourceKey};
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
    /// Drops count up from zero, and prepaid passes up to [`CacheEntry::USED_UP`].
    pub uses: Shared<u16>,
    pub counter: Shared<CounterId>,
}

impl CacheEntry {
    pub const USED_UP: u16 = u16::MAX;

    /// Drops that the source's record or tally does not hold yet.
    #[inline(always)]
    pub fn pending_drops(&self) -> u16 {
        if self.counter.get().is_drop() { self.uses.get() } else { 0 }
    }

    /// Passes that the source's record holds, but that have not happened.
    #[inline(always)]
    pub fn unused_passes(&self) -> u16 {
        let counter = self.counter.get();
        if counter.has_record() && !counter.is_drop() { Self::USED_UP - self.uses.get() } else { 0 }
    }

    #[inline(always)]
    pub fn owes_its_record(&self) -> bool {
        self.pending_drops() != 0 || self.unused_passes() != 0
    }

    /// Squares the entry with its record, and returns the passes that were unused.
    #[inline(always)]
    pub fn hand_over(&self, record: &Record) -> u16 {
        if self.counter.get().is_drop() {
            record.dropped.add(self.uses.get().into());
            self.uses.set(0);
            return 0;
        }
        let unused = Self::USED_UP - self.uses.get();
        record.passed.add(u64::from(unused).wrapping_neg());
        self.uses.set(Self::USED_UP);
        unused
    }
}

/// Whose packets a set's entries count. Hits never touch these, so they are kept apart.
#[repr(C)]
#[derive(Zeroable)]
pub struct CacheKeys(pub [Shared<SourceKey>; WAYS]);

const _: () = assert!(size_of::<CacheSet>() == 64);
