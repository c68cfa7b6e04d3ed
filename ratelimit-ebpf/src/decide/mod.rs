//! The order of decision: allow, then deny and bans, then the first matching rule.

mod bans;
mod lists;

use core::intrinsics::{likely, unlikely};

use aya_ebpf::{bindings::xdp_md, programs::XdpContext};
use ratelimit_common::{
    address::Family,
    outcome::{CounterId, Effect, Reason, Verdict},
    policy::{Action, Bank, DEFAULT_RULE, Generation, RuleId, RuleSlot, Terms, Transport},
    state::SourceKey,
};

use self::lists::Listing;
use crate::{
    cache::{Hit, remember},
    case::{Case, Hold},
    limit::apply_limits,
    maps,
    report::counters,
};

/// Returns the counter that the packet belongs in, which holds the verdict.
#[inline(always)]
pub fn decide(ctx: &XdpContext, case: &mut Case, bank: &Bank, hit: &Hit) -> Option<CounterId> {
    // A cached drop gets here only if the packet may be a reply.
    if unlikely(hit.live) {
        let spared = hit.spares_own_connections() && case.is_own_connection(ctx.ctx, bank);
        return match hit.take_drop(|| spared) {
            Some(counter) => Some(counter),
            None => Some(CounterId::passed(hit.entry?.counter.get().rule())),
        };
    }
    by_policy(ctx.ctx, case, bank)
}

#[inline(always)]
fn by_policy(ctx: *mut xdp_md, case: &mut Case, bank: &Bank) -> Option<CounterId> {
    let mut from = bank.without_from;
    match lists::look_up(case, bank, &mut from) {
        Listing::Allowed => return Some(CounterId::passed(RuleSlot::NONE)),
        Listing::Denied => {
            let prefix = if case.packet.family == Family::IPV4 { 32 } else { finest_ipv6(case) };
            let verdict = drop_for_good(case, RuleId::NONE, prefix, Reason::Denied);
            return Some(conclude(case, RuleSlot::NONE, verdict));
        }
        Listing::Unlisted => {}
    }
    if bans::is_banned(case) {
        if case.is_own_connection(ctx, bank) {
            return Some(CounterId::passed(RuleSlot::NONE));
        }
        case.hold = Hold::longest(Reason::Banned);
        return Some(conclude(case, RuleSlot::NONE, case.hold.verdict));
    }

    let (mut enforcing, mut dry) = (DEFAULT_RULE, DEFAULT_RULE);
    if case.generation.has(Generation::RULES) {
        let packet = &case.packet;
        let rules = (bank.services.rules(packet.transport, packet.source_port, packet.port))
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
        return Some(conclude(case, slot, verdict));
    }

    // A dry rule must see every packet, so nothing is cached here.
    case.was_dropped = 0;
    let would = by_rule(ctx, case, bank, dry);
    let verdict = if enforces { by_rule(ctx, case, bank, enforcing) } else { Verdict::PASS };
    let dry_slot = bank.rule(dry).id.slot();
    if would.drops() {
        if !verdict.drops() {
            return Some(CounterId::new(dry_slot, would, Effect::WouldDrop));
        }
        let too = CounterId::new(dry_slot, would, Effect::WouldDropToo);
        counters::count(maps::cpu(), too, case.packet.len);
    }
    Some(CounterId::new(slot, verdict, counters::effect(case.generation)))
}

#[inline(always)]
fn by_rule(ctx: *mut xdp_md, case: &mut Case, bank: &Bank, position: u32) -> Verdict {
    let rule = bank.rule(position);
    let transport = case.packet.transport;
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
        }
        return verdict;
    } else if rule.action == Action::DROP && !case.is_own_connection(ctx, bank) {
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
    case.hold = Hold::longest(reason);
    case.hold.verdict
}

#[inline(always)]
fn finest_ipv6(case: &Case) -> u8 {
    if case.generation.has(Generation::FINE_IPV6) { 128 } else { 64 }
}

#[inline(always)]
fn conclude(case: &Case, slot: RuleSlot, verdict: Verdict) -> CounterId {
    let effect = counters::effect(case.generation);
    if case.hold.verdict.drops() {
        let counter: u16 = bytemuck::cast(CounterId::new(slot, case.hold.verdict, effect));
        // SAFETY: the pointer is valid for the call.
        unsafe { remember(case, counter.into()) };
    }
    CounterId::new(slot, verdict, effect)
}
