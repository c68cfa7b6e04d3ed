//! The UDP servers on ports in the ephemeral range, so that a flood at one of them costs a socket
//! lookup a tick, not one a packet.

use bytemuck::Zeroable;

use crate::{address::Address, hash::mix, opaque::element, shared::Word, time::Tick};

/// Each word is part of a hash, over the tick in which that server was last seen, over `STEADY`.
#[repr(C)]
#[derive(Zeroable)]
pub struct Listeners([Word; 1024]);

/// It was there in the tick before too, so it is no client between its `bind` and its `connect`.
const STEADY: u64 = 1;

impl Listeners {
    #[inline(always)]
    pub fn holds(&self, address: Address, port: u16, now: Tick) -> bool {
        let (word, seen) = self.place(address, port);
        word.get() == seen(now) | STEADY
    }

    #[inline(always)]
    pub fn note(&self, address: Address, port: u16, now: Tick) {
        let (word, seen) = self.place(address, port);
        let last = word.get() & !STEADY;
        if last != seen(now) {
            word.set(seen(now) | if last == seen(now.plus(u32::MAX)) { STEADY } else { 0 });
        }
    }

    #[inline(always)]
    fn place(&self, address: Address, port: u16) -> (&Word, impl Fn(Tick) -> u64) {
        let hash = mix(address.hash() ^ u64::from(port));
        (element(&self.0, hash >> 23), move |tick: Tick| hash >> 33 << 33 | u64::from(tick.0) << 1)
    }
}
