//! A datagram's later fragments share the fate of its first. Otherwise the kernel would hold the
//! parts of datagrams that can never be completed, until it has no room for any other.

use bytemuck::Zeroable;

use super::{Connection, FlowTime, table::SECOND};
use crate::{hash::position, opaque::element, outcome::CounterId, shared::Word};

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

#[derive(Clone, Copy)]
pub enum Fate {
    /// Its first fragment was not seen, or met no limit.
    Unknown,
    Passed(Connection),
    Dropped(CounterId),
}

impl Fragments {
    /// The most that a first fragment is charged for.
    pub const MOST: u32 = 64;
    const LIFE: u64 = 2 * SECOND as u64;
    const IS_OWN: u64 = 1 << 24;

    /// `datagram` is a keyed hash of the addresses and the identification. The rest of it may pass in
    /// so many fragments and bytes.
    #[inline(always)]
    pub fn pass(&self, datagram: u64, is_own: bool, (packets, bytes): (u8, u16), now: FlowTime) {
        let rest = (u64::from(is_own) * Self::IS_OWN) | u64::from(packets) << 16 | u64::from(bytes);
        slot(&self.passed, datagram).set(label(datagram, now) | rest);
    }

    #[inline(always)]
    pub fn drop(&self, datagram: u64, counter: CounterId, now: FlowTime) {
        slot(&self.dropped, datagram).set(label(datagram, now) | u64::from(counter.bits()));
    }

    /// For a later fragment of `len` bytes. Needs no atomic: a card steers all to one CPU.
    #[inline(always)]
    pub fn fate(&self, datagram: u64, len: u32, now: FlowTime) -> Fate {
        let holds = |word: u64| {
            let differences = (word ^ label(datagram, now)) >> 41;
            differences == 0 && u64::from(now.0).wrapping_sub(word >> 25) & 0xffff < Self::LIFE
        };
        let passed = slot(&self.passed, datagram);
        let word = passed.get();
        if holds(word) && word >> 16 & 0xff != 0 && word & 0xffff >= len.into() {
            passed.set(word - (1 << 16) - u64::from(len));
            return Fate::Passed(if word & Self::IS_OWN != 0 {
                Connection::OWN
            } else {
                Connection::CHARGED
            });
        }
        let word = slot(&self.dropped, datagram).get();
        if holds(word) { Fate::Dropped(CounterId::from_bits(word as u32)) } else { Fate::Unknown }
    }
}

#[inline(always)]
fn slot(words: &[Word; LEN], datagram: u64) -> &Word {
    element(words, position(datagram, LEN as u32))
}

#[inline(always)]
fn label(datagram: u64, now: FlowTime) -> u64 {
    datagram >> 16 << 41 | u64::from(now.0 & 0xffff) << 25
}
