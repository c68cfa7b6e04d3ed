//! The UDP servers on ports in the ephemeral range, so that a flood at one of them costs a socket
//! lookup a tick, not one a packet.

use bytemuck::Zeroable;

use crate::{address::Address, opaque::element, shared::Word, time::Tick};

/// Each word holds, from the top: part of a hash, the tick in which that server was last seen, and
/// `STEADY`.
#[repr(C)]
#[derive(Zeroable)]
pub struct Listeners([Word; 1024]);

/// It was there in the tick before too, so it is no client between its `bind` and its `connect`.
const STEADY: u64 = 1;
const HASH: u64 = u64::MAX << 33;

impl Listeners {
    #[inline(always)]
    pub fn holds(&self, address: Address, port: u16, now: Tick) -> bool {
        let word = self.word(address, port).get();
        word & !HASH == time(now) | STEADY && word & HASH == hash(address, port)
    }

    #[inline(always)]
    pub fn add(&self, address: Address, port: u16, now: Tick) {
        let (word, hash) = (self.word(address, port), hash(address, port));
        let last = word.get() & !STEADY ^ hash;
        if last != time(now) {
            word.set(
                hash | time(now)
                    | if last == time(Tick(now.0.wrapping_sub(1))) { STEADY } else { 0 },
            );
        }
    }

    /// Without the hash, which a packet to a closed port thus never needs.
    #[inline(always)]
    fn word(&self, Address { high, low }: Address, port: u16) -> &Word {
        element(&self.0, high >> 32 ^ low ^ u64::from(port))
    }
}

#[inline(always)]
fn hash(address: Address, port: u16) -> u64 {
    (address.hash() ^ u64::from(port) << 48) & HASH
}

#[inline(always)]
fn time(tick: Tick) -> u64 {
    u64::from(tick.0 as u32) << 1
}
