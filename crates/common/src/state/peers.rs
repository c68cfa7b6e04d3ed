//! Whom this host has opened TCP connections to, so that a flood of forged segments costs no
//! socket lookups. Every such connection starts with a SYN-ACK, at which the program adds the
//! peer. The daemon adds those of connections that are older than the filter.

use bytemuck::Zeroable;

use crate::{address::Address, opaque::element, shared::Word};

const WORDS: usize = 4096;

/// A bit for each hash of an address. None is ever cleared: a wrong one only costs a lookup.
#[repr(C)]
#[derive(Zeroable)]
pub struct Peers {
    /// [`Peers::COMPLETE`], or else a number that stands for the daemon's pending rescan.
    pub rescan: Word,
    bits: [Word; WORDS],
}

impl Peers {
    pub const COMPLETE: u64 = u64::MAX;

    /// Makes the program look up every possible reply until the next rescan is done.
    pub fn mark_incomplete(&self, random: u64) {
        self.rescan.set(random >> 1);
    }

    #[inline(always)]
    pub fn may_hold(&self, address: Address) -> bool {
        self.rescan.get() != Self::COMPLETE || self.holds(address)
    }

    #[inline(always)]
    pub fn holds(&self, address: Address) -> bool {
        let (word, bit) = self.place(address);
        word.get() >> (bit % 64) & 1 != 0
    }

    #[inline(always)]
    pub fn add(&self, address: Address) {
        let (word, bit) = self.place(address);
        word.set_bit(bit);
    }

    #[inline(always)]
    fn place(&self, address: Address) -> (&Word, u32) {
        let hash = (address.hash() >> 32) as u32;
        (element(&self.bits, hash / 64), hash)
    }
}
