//! Every packet that the fast path could not settle.

use core::intrinsics::{likely, unlikely};

use aya_ebpf::programs::XdpContext;
use ratelimit_common::{
    outcome::{CounterId, Reason, Verdict},
    policy::{Generation, RuleSlot},
};

use super::conclude;
use crate::{
    cache::{Fingerprint, consult::consult},
    case::Case,
    decide::decide,
    maps,
    packet::{Parsed, own_connection::note_handshake},
    report::{log, tap},
};

#[inline(always)]
pub fn filter(ctx: &XdpContext) -> Option<u32> {
    let case = maps::case()?;
    case.open();
    let counter = judge(ctx, case).unwrap_or(CounterId::passed(RuleSlot::NONE));
    if unlikely(case.generation.has(Generation::TAP)) {
        tap::offer(ctx.ctx, counter, &case.packet);
    }
    let action = conclude(maps::cpu(), counter, case.packet.len);
    Some(log::finish(ctx, &mut case.line, action))
}

#[inline(always)]
fn judge(ctx: &XdpContext, case: &mut Case) -> Option<CounterId> {
    match case.packet.parse(ctx) {
        Parsed::Ip => {
            let counter = judge_ip(ctx, case)?;
            if unlikely(case.packet.service.is_syn_ack != 0) && !counter.is_dropped() {
                note_handshake(ctx.ctx, case);
            }
            Some(counter)
        }
        Parsed::Exempt => Some(CounterId::passed(RuleSlot::NONE)),
        Parsed::Malformed => Some(case.counter(RuleSlot::NONE, Verdict::drop(Reason::Malformed))),
    }
}

#[inline(always)]
fn judge_ip(ctx: &XdpContext, case: &mut Case) -> Option<CounterId> {
    let control = maps::control()?;
    // The cache cannot tell a DHCP answer from its source's other packets, so it gets no slot.
    if likely(!case.packet.service.is_dhcp_answer()) {
        let fingerprint = unlikely(case.slot.is_unknown())
            .then(|| Fingerprint::of(&case.packet, control, case.generation));
        if let Some(counter) = consult(ctx.ctx, case, fingerprint) {
            return Some(counter);
        }
    }
    Some(decide(ctx.ctx, case, &control.banks[case.generation.bank()]))
}
