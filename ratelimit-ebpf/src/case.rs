//! The packet at hand, and what is learnt about it when the verdict cache cannot settle it.

use aya_ebpf::bindings::xdp_md;
use ratelimit_common::{
    outcome::{CounterId, Effect, Verdict},
    policy::{Generation, RuleSlot},
    state::{SourceKey, Tier},
    time::Moment,
};

use crate::{
    cache::{Slot, fill::Hold},
    clock::Clock,
    maps,
    packet::{Headers, Packet, own_connection::is_own_connection},
    report::log::Line,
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
    pub line: Line,
    /// The first override that covers the source.
    pub overrides: u32,
    /// The first rule that matches, and the first that is not dry.
    pub positions: [u32; 2],
    /// What a dry rule would do.
    pub trial: CounterId,
    /// What the cache's entry had dropped since it was last settled.
    pub drops_in_hold: u16,
    pub has_hold: u8,
    /// The cache's entry for these packets counts for their record, and is square with it.
    pub is_settled: u8,
    /// That entry was a drop, so the source is known to be over its limit.
    pub was_dropped: u8,
    /// Whatever then became of its record: an insert into an LRU can fail.
    pub is_let_in: u8,
    /// Its source has that [`Standing`](ratelimit_common::policy::Standing).
    pub is_expected: u8,
    pub on_probation: u8,
    connection: u8,
}

const UNASKED: u8 = 0;
const OWN: u8 = 1;
const FOREIGN: u8 = 2;

impl Case {
    /// The fast path has left its generation and slot here.
    #[inline(always)]
    pub fn open(&mut self) {
        self.terms_until = Moment::NEVER;
        self.overrides = 0;
        self.forget_entry();
        self.connection = UNASKED;
        self.clock.start();
    }

    #[inline(always)]
    pub fn forget_entry(&mut self) {
        (self.has_hold, self.is_settled, self.was_dropped) = (0, 0, 0);
    }

    /// Returns the hold's verdict.
    #[inline(always)]
    pub fn leave(&mut self, hold: Hold) -> Verdict {
        (self.hold, self.has_hold) = (hold, 1);
        hold.verdict
    }

    /// Where an enforcing rule's verdict is counted.
    #[inline(always)]
    pub fn counter(&self, rule: RuleSlot, verdict: Verdict) -> CounterId {
        let dry_run = self.generation.has(Generation::DRY_RUN);
        CounterId::new(rule, verdict, if dry_run { Effect::WouldDrop } else { Effect::Dropped })
    }

    #[inline(always)]
    pub fn tier(&self) -> Tier {
        Tier::new(self.on_probation != 0)
    }

    /// Ask only for a packet that is about to be dropped: a socket lookup is dear.
    #[inline(always)]
    pub fn is_own_connection(&mut self, ctx: *mut xdp_md) -> bool {
        if !maps::control().is_some_and(|control| self.packet.service.has_form_of_reply(control)) {
            return false;
        }
        if self.connection == UNASKED {
            // SAFETY: both pointers are valid for the call.
            let own = unsafe { is_own_connection(ctx, &raw const self.packet) };
            self.connection = if own != 0 { OWN } else { FOREIGN };
        }
        self.connection == OWN
    }

    /// The same, for drops that come by the million: it trusts what earlier lookups have shown.
    #[inline(always)]
    pub fn is_own_connection_in_flood(&mut self, ctx: *mut xdp_md) -> bool {
        maps::control().is_some_and(|control| self.packet.may_be_reply(control))
            && self.is_own_connection(ctx)
    }
}
