//! The packet at hand, and what is learnt about it when the verdict cache cannot settle it.

use aya_ebpf::bindings::xdp_md;
use ratelimit_common::{
    outcome::{Reason, Verdict},
    policy::{Bank, Generation},
    state::{SourceKey, Tier},
    time::{Moment, Tick},
};

use crate::{
    cache::{Hit, Slot},
    clock::Clock,
    packet::{Packet, own_connection::is_own_connection},
};

/// Lives in a per-CPU map, because all functions of a call chain share 512 bytes of stack.
#[repr(C)]
pub struct Case {
    pub packet: Packet,
    pub generation: Generation,
    pub clock: Clock,
    pub slot: Slot,
    /// When a timed entry that bears on this packet ends.
    pub terms_until: Moment,
    pub hold: Hold,
    /// Whose record the verdict belongs to.
    pub key: SourceKey,
    /// The first override that covers the source.
    pub overrides: u32,
    /// The cache has an entry for these packets, if an expired one.
    pub was_dropped: u8,
    /// The source's own limit dropped it, in a rule that bans.
    pub earns_strike: u8,
    pub on_probation: u8,
    connection: u8,
}

/// How long packets like this one will be dropped.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Hold {
    pub nanos: u64,
    /// Shorter packets may still pass.
    pub min_len: u32,
    /// The limit loses no tokens if the hold lasts into the next tick.
    pub may_overrun: u8,
    /// A pass if there is no hold. A packet that takes a flooder's last token leaves one too.
    pub verdict: Verdict,
}

impl Hold {
    #[inline(always)]
    pub fn longest(reason: Reason) -> Self {
        Self { nanos: u64::MAX, min_len: 0, may_overrun: 0, verdict: Verdict::drop(reason) }
    }
}

const UNASKED: u8 = 0;
const OWN: u8 = 1;
const FOREIGN: u8 = 2;

impl Case {
    #[inline(always)]
    pub fn open(&mut self, generation: Generation, slot: Slot, hit: &Hit, tick: Tick) {
        (self.generation, self.slot) = (generation, slot);
        self.terms_until = Moment::NEVER;
        self.hold.verdict = Verdict::PASS;
        self.overrides = 0;
        self.was_dropped = hit.entry.is_some().into();
        (self.earns_strike, self.connection) = (0, UNASKED);
        self.clock.start(tick);
    }

    #[inline(always)]
    pub fn tier(&self) -> Tier {
        Tier::new(self.on_probation != 0)
    }

    /// Ask only for a packet that is about to be dropped: a socket lookup is dear.
    #[inline(always)]
    pub fn is_own_connection(&mut self, ctx: *mut xdp_md, bank: &Bank) -> bool {
        if !self.packet.may_be_reply(bank) {
            return false;
        }
        if self.connection == UNASKED {
            // SAFETY: both pointers are valid for the call.
            let own = unsafe { is_own_connection(ctx, &raw const self.packet) };
            self.connection = if own != 0 { OWN } else { FOREIGN };
        }
        self.connection == OWN
    }
}
