//! The order of decision: allow, then deny and bans, then the first matching rule.

mod bans;
mod lists;

use core::intrinsics::{likely, unlikely};

use aya_ebpf::bindings::xdp_md;
use ratelimit_common::{
    address::Family,
    outcome::{CounterId, Effect, Reason, Verdict},
    policy::{Action, Bank, DEFAULT_RULE, Generation, RuleId, RuleSlot, Terms, Transport},
    state::SourceKey,
};

use self::lists::Listing;
use crate::{
    cache::fill::{Hold, remember},
    case::Case,
    limit::apply_limits,
    maps,
    report::counters,
};

/// Returns the counter that the packet belongs in, which holds the verdict.
#[inline(always)]
pub fn decide(ctx: *mut xdp_md, case: &mut Case, bank: &Bank) -> CounterId {
    let counter = by_policy(ctx, case, bank);
    if case.has_hold != 0 {
        let effect = counters::effect(case.generation);
        remember(case, CounterId::new(counter.rule(), case.hold.verdict, effect));
    }
    counter
}

#[inline(always)]
fn by_policy(ctx: *mut xdp_md, case: &mut Case, bank: &Bank) -> CounterId {
    let mut from = bank.without_from;
    match lists::look_up(case, bank, &mut from) {
        Listing::Allowed => return CounterId::passed(RuleSlot::NONE),
        Listing::Denied => {
            let prefix = if case.packet.family == Family::IPV4 { 32 } else { finest_ipv6(case) };
            let verdict = drop_for_good(case, RuleId::NONE, prefix, Reason::Denied);
            return counter(case, RuleSlot::NONE, verdict);
        }
        Listing::Unlisted => {}
    }
    if bans::is_banned(case) {
        let spared = case.is_own_connection(ctx);
        let verdict =
            if spared { Verdict::PASS } else { case.leave(Hold::longest(Reason::Banned)) };
        return counter(case, RuleSlot::NONE, verdict);
    }

    let (mut enforcing, mut dry) = (DEFAULT_RULE, DEFAULT_RULE);
    if case.generation.has(Generation::RULES) {
        let service = case.packet.service;
        let rules = (bank.services.rules(service.transport, service.source_port, service.port))
            .and(&from)
            .and(&lists::by_destination(case, bank));
        enforcing = rules.combine(&bank.dry_rules, |rules, dry| rules & !dry).first();
        dry = rules.and(&bank.dry_rules).first();
    }
    let slot = bank.rule(enforcing).id.slot();
    // Only `default` can be dry here, and then nothing enforces.
    let enforces = bank.rule(enforcing).dry_run == 0;
    if likely(dry >= enforcing && enforces) {
        let verdict = by_rule(ctx, case, bank, enforcing);
        return counter(case, slot, verdict);
    }

    // A dry rule must see every packet, so nothing is cached here.
    case.slot.ignore_entry();
    let would = by_rule(ctx, case, bank, dry);
    let verdict = if enforces { by_rule(ctx, case, bank, enforcing) } else { Verdict::PASS };
    case.has_hold = 0;
    let dry_slot = bank.rule(dry).id.slot();
    if would.drops() {
        if !verdict.drops() {
            return CounterId::new(dry_slot, would, Effect::WouldDrop);
        }
        let too = CounterId::new(dry_slot, would, Effect::WouldDropToo);
        counters::count(maps::cpu(), too, case.packet.len);
    }
    counter(case, slot, verdict)
}

#[inline(always)]
fn by_rule(ctx: *mut xdp_md, case: &mut Case, bank: &Bank, position: u32) -> Verdict {
    let rule = bank.rule(position);
    let transport = case.packet.service.transport;
    let reason = if unlikely(transport.hides_ports())
        && (rule.reads_ports != 0 || (rule.reads_protocol != 0 && transport == Transport::UNKNOWN))
    {
        Reason::HiddenPorts
    } else if likely(rule.action == Action::LIMIT) {
        // SAFETY: both pointers are valid for the call.
        let verdict = Verdict::from_return_value(unsafe { apply_limits(ctx, case, position) });
        if unlikely(case.earns_strike != 0) {
            // SAFETY: the pointer is valid for the call.
            unsafe { bans::strike(case, position) };
            case.earns_strike = 0;
        }
        return verdict;
    } else if rule.action == Action::DROP && !case.is_own_connection(ctx) {
        Reason::Rule
    } else {
        return Verdict::PASS;
    };
    let terms = Terms::of_rule(rule, case.packet.family, case.packet.source, case.clock.now);
    drop_for_good(case, rule.id, terms.prefix, reason)
}

/// For a verdict that only the policy's change or the end of a timed entry can alter.
#[inline(always)]
fn drop_for_good(case: &mut Case, rule: RuleId, prefix: u8, reason: Reason) -> Verdict {
    case.key = SourceKey::new(rule, case.packet.family, case.packet.source, prefix);
    case.leave(Hold::longest(reason))
}

#[inline(always)]
fn finest_ipv6(case: &Case) -> u8 {
    if case.generation.has(Generation::FINE_IPV6) { 128 } else { 64 }
}

#[inline(always)]
fn counter(case: &Case, slot: RuleSlot, verdict: Verdict) -> CounterId {
    CounterId::new(slot, verdict, counters::effect(case.generation))
}
