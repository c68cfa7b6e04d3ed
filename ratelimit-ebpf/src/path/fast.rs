//! Most packets of a flood end here, having touched no memory but their cache line and counter.

use core::intrinsics::unlikely;

use aya_ebpf::{bindings::xdp_action, programs::XdpContext};
use ratelimit_common::policy::{Control, Generation};

use super::conclude;
use crate::{
    cache::{Fingerprint, Slot, use_entry},
    maps,
    packet::{
        network::IpHeader,
        plain::{self, Plain, Visitor},
    },
};

/// What [`filter`] returns in place of an action when it has opened a case.
pub const UNSETTLED: u32 = xdp_action::XDP_ABORTED;

#[inline(always)]
pub fn filter(ctx: &XdpContext) -> Option<u32> {
    let control = maps::control()?;
    plain::visit(ctx, FastPath { ctx, control, generation: control.generation.get() })
}

struct FastPath<'a> {
    ctx: &'a XdpContext,
    control: &'a Control,
    generation: Generation,
}

impl Visitor for FastPath<'_> {
    type Output = Option<u32>;

    #[inline(always)]
    fn plain(self, packet: Plain<impl IpHeader>) -> Option<u32> {
        if unlikely(self.generation.has(Generation::TAP)) || packet.may_be_spared(self.control) {
            return self.other();
        }
        let fingerprint = Fingerprint::of(&packet, self.control, self.generation);
        let (len, cpu) = (packet.len(self.ctx), maps::cpu());
        match Slot::probe(fingerprint, len, cpu)? {
            (_, Some(entry)) => Some(conclude(cpu, use_entry(entry), len)),
            (slot, None) => self.hand_on(slot),
        }
    }

    #[inline(always)]
    fn other(self) -> Option<u32> {
        self.hand_on(Slot::UNKNOWN)
    }
}

impl FastPath<'_> {
    #[inline(always)]
    fn hand_on(self, slot: Slot) -> Option<u32> {
        let case = maps::case()?;
        (case.generation, case.slot) = (self.generation, slot);
        Some(UNSETTLED)
    }
}
