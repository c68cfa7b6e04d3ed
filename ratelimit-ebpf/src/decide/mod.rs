//! The order of decision: allow, then deny and bans, then the first matching rule.

pub mod bans;
mod lists;
mod trial;

use core::intrinsics::{likely, unlikely};

use aya_ebpf::bindings::xdp_md;
use ratelimit_common::{
    address::Family,
    opaque::{element, opaque},
    outcome::{CounterId, Effect, Reason, Verdict},
    policy::{Action, Bank, DEFAULT_RULE, Generation, RuleId, RuleSlot, Terms, Transport},
    state::SourceKey,
};

use self::lists::Listing;
use crate::{
    cache::fill::{Hold, remember},
    case::Case,
    limit,
};

/// Returns the counter that the packet belongs in, which holds the verdict.
#[inline(always)]
pub fn decide(ctx: *mut xdp_md, case: &mut Case, bank: &Bank) -> CounterId {
    case.trial = CounterId::passed(RuleSlot::NONE);
    let enforced = by_policy(ctx, case, bank);
    remember(case, case.counter(enforced.rule(), case.hold.verdict));
    trial::conclude(case, enforced)
}

#[inline(always)]
fn by_policy(ctx: *mut xdp_md, case: &mut Case, bank: &Bank) -> CounterId {
    let mut from = bank.without_from;
    match lists::look_up(case, bank, &mut from) {
        Listing::Allowed => return CounterId::passed(RuleSlot::NONE),
        Listing::Denied => {
            let prefix = if case.packet.family == Family::IPV4 { 32 } else { finest_ipv6(case) };
            let verdict = drop_for_good(case, RuleId::NONE, prefix, Reason::Denied);
            return case.counter(RuleSlot::NONE, verdict);
        }
        Listing::Unlisted => {}
    }
    if bans::is_banned(case) {
        let spared = case.is_own_connection(ctx);
        let verdict =
            if spared { Verdict::PASS } else { case.leave(Hold::longest(Reason::Banned)) };
        return case.counter(RuleSlot::NONE, verdict);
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
    // A loop, so that the limits are inlined once: first the dry rule, if any, then the other.
    case.positions = [dry.min(enforcing), enforcing];
    for round in 0..opaque(2) {
        let rule = |case: &Case| bank.rule(*element(&case.positions, round));
        let on_trial = unlikely(round != 0 || rule(case).dry_run != 0);
        let verdict = if on_trial && let Some(cached) = trial::recall(ctx, case) {
            cached.verdict()
        } else {
            by_rule(ctx, case, bank, *element(&case.positions, round))
        };
        if likely(rule(case).dry_run == 0) {
            return case.counter(rule(case).id.slot(), verdict);
        }
        case.trial = CounterId::new(rule(case).id.slot(), verdict, Effect::WouldDrop);
        if case.has_hold != 0 {
            trial::keep(case);
        }
        if bank.rule(case.positions[1]).dry_run != 0 {
            break;
        }
    }
    // `default` itself is dry, so nothing enforces.
    CounterId::passed(bank.rule(DEFAULT_RULE).id.slot())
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
        return limit::apply(ctx, case, bank, position);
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
