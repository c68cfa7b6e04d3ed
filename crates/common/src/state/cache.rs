//! The verdict cache. A refusal tells how long it will stand, and for that long the source is
//! dropped from one cache line of this CPU, with no hash lookup, clock or shared write. A fast
//! source that is well within its limit passes the same way, on tokens taken in advance.

use bytemuck::Zeroable;

use super::{Record, SourceKey};
use crate::{meter::Instalments, outcome::CounterId, shared::Shared, time::Tick};

pub const WAYS: usize = 4;

#[repr(C)]
#[derive(Zeroable)]
pub struct CacheSet(pub [CacheEntry; WAYS]);

#[repr(C)]
#[derive(Zeroable)]
pub struct CacheEntry {
    /// 48 bits of the tag (the set stands for the rest), over a [`Proviso`].
    pub head: Shared<u64>,
    pub expires: Shared<Tick>,
    /// Drops count up from zero, and prepaid passes up to [`CacheEntry::USED_UP`].
    pub uses: Shared<u16>,
    pub counter: Shared<CounterId>,
}

/// What an entry holds besides its verdict: [`Instalments`], or above all of those, the least length
/// that the verdict applies to. So one comparison serves both.
#[derive(Clone, Copy)]
pub struct Proviso(pub u16);

impl Proviso {
    const ANY_LEN: u16 = 1 << 15;

    /// `None` if the length does not fit.
    #[inline(always)]
    pub fn from_len(min_len: u32) -> Option<Self> {
        (min_len < Self::ANY_LEN.into()).then_some(Self(Self::ANY_LEN | min_len as u16))
    }

    #[inline(always)]
    pub fn paying(instalments: Instalments) -> Self {
        Self(instalments.0)
    }

    #[inline(always)]
    pub fn covers(self, len: u32) -> bool {
        u32::from(self.0) <= len + u32::from(Self::ANY_LEN)
    }

    #[inline(always)]
    fn instalments(self) -> Instalments {
        if self.0 < Self::ANY_LEN { Instalments(self.0) } else { Instalments::NONE }
    }
}

impl CacheEntry {
    pub const USED_UP: u16 = u16::MAX;

    #[inline(always)]
    pub fn instalments(&self) -> Instalments {
        Proviso(self.head.get() as u16).instalments()
    }

    /// Hands out the next instalment if this is its turn, and holds on until the one after it.
    #[inline(always)]
    pub fn pay_instalment(&self, now: Tick) -> bool {
        let Some((ticks, rest)) = self.instalments().split_first() else { return false };
        let next = self.expires.get().plus(ticks);
        let due = next.is_within(ticks, now);
        if due {
            self.set_proviso(Proviso::paying(rest));
            self.expires.set(next);
        }
        due
    }

    /// Drops that the source's record or tally does not hold yet.
    #[inline(always)]
    pub fn pending_drops(&self) -> u16 {
        if self.counter.get().is_drop() { self.uses.get() } else { 0 }
    }

    /// Passes that the source's record holds, but that have not happened.
    #[inline(always)]
    pub fn unused_passes(&self) -> u16 {
        let counter = self.counter.get();
        if counter.is_drop() {
            self.instalments().left()
        } else if counter.has_record() {
            Self::USED_UP - self.uses.get()
        } else {
            0
        }
    }

    #[inline(always)]
    pub fn owes_its_record(&self) -> bool {
        self.pending_drops() != 0 || self.unused_passes() != 0
    }

    /// Squares the entry with its record, and returns the passes that were unused.
    #[inline(always)]
    pub fn hand_over(&self, record: &Record) -> u16 {
        let unused = self.unused_passes();
        if unused != 0 {
            record.passed.add(u64::from(unused).wrapping_neg());
        }
        if self.counter.get().is_drop() {
            record.dropped.add(self.uses.get().into());
            self.uses.set(0);
            if unused != 0 {
                self.set_proviso(Proviso::paying(Instalments::NONE));
            }
        } else {
            self.uses.set(Self::USED_UP);
        }
        unused
    }

    #[inline(always)]
    fn set_proviso(&self, Proviso(bits): Proviso) {
        self.head.set(self.head.get() >> 16 << 16 | u64::from(bits));
    }
}

/// Whose packets a set's entries count. Hits never touch these, so they are kept apart.
#[repr(C)]
#[derive(Zeroable)]
pub struct CacheKeys(pub [Shared<SourceKey>; WAYS]);

const _: () = assert!(size_of::<CacheSet>() == 64);
