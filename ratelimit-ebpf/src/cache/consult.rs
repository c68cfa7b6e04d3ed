//! All that the verdict cache can tell about a case, of which the fast path asks only the first.

use aya_ebpf::bindings::xdp_md;
use ratelimit_common::outcome::{CounterId, Reason, Verdict};

use super::{Fingerprint, Slot, use_entry};
use crate::{case::Case, decide::bans::is_banned, maps};

/// Without a `fingerprint`, the case's slot is the one in which the fast path had no verdict.
#[inline(always)]
pub fn consult(
    ctx: *mut xdp_md,
    case: &mut Case,
    fingerprint: Option<Fingerprint>,
) -> Option<CounterId> {
    let (len, now) = (case.packet.len, case.clock.tick);
    let mut live = None;
    if let Some(fingerprint) = fingerprint {
        (case.slot, live) = Slot::probe(fingerprint, len, maps::cpu())?;
    }
    if live.is_none() {
        (case.slot, live) = case.slot.probe_further(len, now)?;
    }
    let Some(entry) = live else {
        let entry = case.slot.entry().filter(|entry| entry.instalments().left() != 0)?;
        // Another rule may have banned the source meanwhile.
        let paid = !is_banned(case) && entry.pay_instalment(now);
        return paid.then(|| CounterId::passed(entry.counter.get().rule()));
    };
    let counter = entry.counter.get();
    let spared = counter.is_drop()
        && counter.verdict() != Verdict::drop(Reason::Denied)
        && case.is_own_connection_in_flood(ctx);
    Some(if spared { CounterId::passed(counter.rule()) } else { use_entry(entry) })
}
