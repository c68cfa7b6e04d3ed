//! A datagram's later fragments share the fate of its first. Otherwise the kernel would hold the
//! parts of datagrams that can never be completed, until it has no room for any other.

use bytemuck::Zeroable;

use super::{Connection, FlowState, FlowTime, table::SECOND};
use crate::{
    address::Address,
    hash::{mix, position},
    opaque::element,
    outcome::CounterId,
    shared::Word,
};

const LEN: usize = 1 << 13;

/// Direct-mapped: fragments follow each other so closely that few other datagrams come between.
///
/// From the top, a word holds a fingerprint (23 bits), the low bits of the time (16), and then the
/// counter of a drop, or else whether it is a reply (1) and the fragments (8) and bytes (16) to come.
#[repr(C)]
#[derive(Zeroable)]
pub struct Fragments {
    /// Apart, so that a flood which is dropped cannot displace these.
    passed: [Word; LEN],
    dropped: [Word; LEN],
}

impl Fragments {
    /// The most that a first fragment is charged for.
    pub const MOST: u32 = 64;
}

/// One datagram's view of [`Fragments`]. It needs no atomics: a card steers all fragments to one CPU.
pub struct Datagram<'a> {
    fragments: &'a Fragments,
    hash: u64,
    now: FlowTime,
}

impl<'a> Datagram<'a> {
    const LIFE: u64 = 2 * SECOND as u64;
    const IS_OWN: u64 = 1 << 24;

    #[inline(always)]
    pub fn new(
        state: &'a FlowState,
        (from, to): (Address, Address),
        identification: u32,
        now: FlowTime,
    ) -> Self {
        let hash =
            mix(to.hash_after(from.hash_after(state.seed.get())) ^ u64::from(identification));
        Self { fragments: &state.fragments, hash, now }
    }

    /// Its first fragment has passed. The rest may follow in so many fragments and bytes.
    #[inline(always)]
    pub fn pass(&self, is_own: bool, packets: u8, bytes: u16) {
        let rest = (u64::from(is_own) * Self::IS_OWN) | u64::from(packets) << 16 | u64::from(bytes);
        self.word_in(&self.fragments.passed).set(self.label() | rest);
    }

    #[inline(always)]
    pub fn drop(&self, counter: CounterId) {
        self.word_in(&self.fragments.dropped).set(self.label() | u64::from(counter.bits()));
    }

    /// Whether a later fragment of `len` bytes is paid for.
    #[inline(always)]
    pub fn may_pass(&self, len: u32) -> bool {
        let word = self.word_in(&self.fragments.passed).get();
        self.is_in(word) && word >> 16 & 0xff != 0 && word & 0xffff >= len.into()
    }

    /// Counts a later fragment against what is paid for. `NONE` if it is not.
    #[inline(always)]
    pub fn take(&self, len: u32) -> Connection {
        let passed = self.word_in(&self.fragments.passed);
        let word = passed.get();
        if !self.may_pass(len) {
            return Connection::NONE;
        }
        passed.set(word.wrapping_sub(1 << 16).wrapping_sub(len.into()));
        if word & Self::IS_OWN != 0 { Connection::OWN } else { Connection::CHARGED }
    }

    /// Where its first fragment was counted, if that was dropped.
    #[inline(always)]
    pub fn dropped_as(&self) -> Option<CounterId> {
        let word = self.word_in(&self.fragments.dropped).get();
        self.is_in(word).then(|| CounterId::from_bits(word as u32))
    }

    #[inline(always)]
    fn is_in(&self, word: u64) -> bool {
        let age = u64::from(self.now.0).wrapping_sub(word >> 25) & 0xffff;
        (word ^ self.label()) >> 41 == 0 && age < Self::LIFE
    }

    #[inline(always)]
    fn word_in(&self, words: &'a [Word; LEN]) -> &'a Word {
        element(words, position(self.hash, LEN as u32))
    }

    #[inline(always)]
    fn label(&self) -> u64 {
        self.hash >> 16 << 41 | u64::from(self.now.0 & 0xffff) << 25
    }
}
