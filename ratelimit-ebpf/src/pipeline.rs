//! A packet's way through the stages.
//!
//! The *fast path* parses a plain frame and finds an entry that decides alone. It touches no memory
//! but that entry and a counter. Any other packet gets a [`Context`] and takes the *full path*.

use core::intrinsics::{likely, unlikely};

use aya_ebpf::{
    bindings::{
        xdp_action::{XDP_ABORTED, XDP_DROP, XDP_PASS},
        xdp_md,
    },
    programs::XdpContext,
};
use bytemuck::Zeroable;
use ratelimit_common::{
    control::Control,
    opaque::{checked, checked_mut},
    outcome::{CounterId, Reason, Verdict},
    policy::{Action, EffectiveLimit, Generation, MeterId, Rule, RuleId, RuleSlot},
    state::{CacheEntry, Flags, Probe, SourceKey},
};

use crate::{
    cache::{self, fill},
    classify::{self, Class},
    clock,
    context::{self, Context},
    flows, maps,
    meter::{Judgement, shared, source},
    parse::{
        self, Headers, IpHeader, Parsed, Service,
        plain::{self, Plain, Visitor},
    },
    report::{counters, log, tap},
};

/// What the fast path returns in place of an action when it has filled the context.
const UNDECIDED: u32 = XDP_ABORTED;
/// What it returns for a frame that it cannot parse.
const UNPARSED: u32 = u32::MAX;

#[inline(always)]
pub fn filter(ctx: &XdpContext) -> Option<u32> {
    let action = plain::visit(ctx, FastPath { ctx, control: maps::control()? })?;
    if likely(action != UNDECIDED && action != UNPARSED) {
        return Some(action);
    }
    full_path(ctx, action == UNDECIDED)
}

#[inline(always)]
fn full_path(ctx: &XdpContext, is_parsed: bool) -> Option<u32> {
    let cx = context::of_cpu(maps::cpu())?;
    let mut counter = if is_parsed { TO_JUDGE } else { parse_any_frame(ctx.ctx, cx) };
    if likely(counter == TO_JUDGE) {
        counter = judge(ctx.ctx, cx).bits();
    }
    let counter = CounterId::from_bits(counter);
    if unlikely(cx.generation.has(Generation::TAP)) {
        tap::offer(ctx.ctx, counter, &cx.packet);
    }
    Some(log::finish(ctx, cx, conclude(cx.cpu, counter, cx.packet.len)))
}

struct FastPath<'a> {
    ctx: &'a XdpContext,
    control: &'a Control,
}

impl Visitor for FastPath<'_> {
    type Output = Option<u32>;

    #[inline(always)]
    fn plain(self, packet: Plain<impl IpHeader>) -> Option<u32> {
        let (control, len, cpu) = (self.control, packet.len(self.ctx), maps::cpu());
        let changes = control.changes.of(packet.ip_version(), packet.sender());
        let generation = control.generation.get();
        if unlikely(generation.has(Generation::TAP | Generation::TUNNELS | Generation::NAT64))
            && (generation.has(Generation::TAP) || packet.may_hide_its_source(generation))
        {
            return self.other();
        }
        let tick = clock::tick();
        let (probe, entry) =
            cache::probe_packet(&packet, control, (changes, generation), (cpu, tick));
        if let Some(entry) = entry
            && likely(!entry.flags.get().has(Flags::LINKS))
            && likely(entry.decides(probe.tag, len))
        {
            if entry.is_lease() {
                if likely(!may_be_syn_ack(&packet, control)) {
                    return Some(conclude(cpu, entry.pass(len), len));
                }
            } else if likely(!may_be_spared(&packet, control)) {
                return Some(conclude(cpu, entry.count_drop(), len));
            }
        }
        let cx = context::of_cpu(cpu)?;
        cx.packet.set(&packet, len);
        (cx.generation, cx.cpu) = (generation, cpu);
        cx.probe.set(probe);
        cx.clock.start_packet(tick);
        Some(UNDECIDED)
    }

    #[inline(always)]
    fn other(self) -> Option<u32> {
        Some(UNPARSED)
    }
}

/// Whether the packet may be a reply or a DHCP answer, which a cached drop need not apply to.
#[inline(always)]
fn may_be_spared(packet: &Plain<impl IpHeader>, control: &Control) -> bool {
    let port = packet.port_if_any();
    unlikely(port == Service::DHCP_CLIENT_PORT)
        || (unlikely(control.own_ports.get().contains(port))
            && flows::may_be_reply(packet, control))
}

/// The host's peers are learnt from these.
#[inline(always)]
fn may_be_syn_ack(packet: &Plain<impl IpHeader>, control: &Control) -> bool {
    unlikely(control.own_ports.get().contains(packet.port_if_any()))
        && packet.service().is_syn_ack != 0
}

/// What [`parse_any_frame`] returns in place of a counter when it has filled the context.
const TO_JUDGE: u32 = u32::MAX;

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn parse_any_frame(ctx: *mut xdp_md, cx: &mut Context) -> u32 {
    let (Some(cx), Some(control)) = (checked_mut(cx), maps::control()) else { return 0 };
    let (generation, cpu, tick) = (control.generation.get(), maps::cpu(), clock::tick());
    (cx.generation, cx.cpu) = (generation, cpu);
    cx.clock.start_packet(tick);
    match parse::parse(&XdpContext::new(ctx), &mut cx.packet, generation, control.bank(generation))
    {
        Parsed::Ip => {}
        Parsed::Exempt => return CounterId::passed(RuleSlot::NONE).bits(),
        Parsed::Malformed => return cx.counter(Verdict::drop(Reason::Malformed)).bits(),
    }
    let changes = control.changes.of(cx.packet.family, cx.packet.source);
    // The count must not be newer than the policy.
    cx.probe.set(match control.generation.get() == generation {
        true => cache::probe_packet(&cx.packet, control, (changes, generation), (cpu, tick)).0,
        false => Probe::BYPASS,
    });
    TO_JUDGE
}

/// Which of a packet's two rules is asked.
const ENFORCING: u32 = 0;
const DRY: u32 = 1;

#[inline(always)]
fn judge(ctx: *mut xdp_md, cx: &Context) -> CounterId {
    // The cache cannot tell a DHCP answer from its source's other packets.
    if unlikely(cx.packet.service.is_dhcp_answer()) {
        cx.probe.set(Probe::BYPASS);
    }
    let Judgement { mut counter, flags, .. } = by_rule(ctx, cx, ENFORCING);
    if unlikely(flags.has(Flags::DRY_RULE)) {
        cx.probe.set(cache::probe_dry_rule(cx.probe()));
        counter = with_dry_rule(cx, counter, by_rule(ctx, cx, DRY).counter);
    }
    if unlikely(cx.packet.service.is_syn_ack != 0) && !counter.is_dropped() {
        flows::learn_peer(ctx, cx);
    }
    counter
}

/// A packet that only the dry rule would drop is counted under that rule.
#[inline(always)]
fn with_dry_rule(cx: &Context, enforced: CounterId, dry: CounterId) -> CounterId {
    if !dry.is_drop() {
        return enforced;
    } else if !enforced.is_drop() {
        return dry;
    }
    counters::count(cx.cpu, dry.as_would_drop_too(), cx.packet.len);
    enforced
}

/// Asks the cache or else the policy, and then the shared limits.
#[inline(always)]
fn by_rule(ctx: *mut xdp_md, cx: &Context, role: u32) -> Judgement {
    let probe = cx.probe();
    let mut judgement = Judgement::by(probe.found);
    let found = cache::entry(probe.found);
    if !found.is_some_and(|entry| entry.decides(probe.tag, cx.packet.len)) {
        // A ban would have made the entry of a limited source outdated.
        let was_limited = found.is_some_and(|entry| entry.flags.get().has(Flags::RECORD));
        let mut class = Class::DEFAULT;
        classify::classify(cx, role == ENFORCING && !was_limited, &mut class);
        judgement = bytemuck::cast(judge_by_policy(ctx, cx, &class, role));
    }
    if let Some(entry) = cache::entry(judgement.entry) {
        let flags = entry.flags.get();
        return Judgement::new(by_entry(ctx, cx, entry, flags), flags);
    }
    if unlikely(judgement.flags.has(Flags::SHARED_LIMITS)) {
        judgement.counter = shared::charge(cx, judgement.counter.rule(), judgement.flags);
        if judgement.counter.is_drop() {
            if flows::is_reply_in_flood(ctx, cx) {
                judgement.counter = judgement.counter.as_passed();
            }
            source::refund_source(cx, judgement.counter.bits());
        }
    }
    judgement
}

#[inline(always)]
fn by_entry(ctx: *mut xdp_md, cx: &Context, entry: &CacheEntry, flags: Flags) -> CounterId {
    let mut counter = entry.counter.get();
    if flags.has(Flags::LEASE) {
        if flags.has(Flags::SHARED_LIMITS) {
            counter = shared::charge(cx, counter.rule(), flags);
            // Making room for the network's entry can have evicted this one.
            if unlikely(!entry.matches(cx.probe().tag)) {
                return if flows::is_reply_in_flood(ctx, cx) {
                    counter.as_passed()
                } else {
                    counter
                };
            }
        }
        if !flags.has(Flags::SHARED_LIMITS) || !counter.is_drop() {
            return entry.pass(cx.packet.len);
        }
    }
    if flows::is_reply_in_flood(ctx, cx) && !counter.is_final() {
        return counter.as_passed();
    }
    entry.counter.set(counter);
    entry.count_drop()
}

/// Returns a [`Judgement`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn judge_by_policy(ctx: *mut xdp_md, cx: &Context, class: &Class, role: u32) -> u64 {
    bytemuck::cast(
        by_policy(ctx, cx, class, role).unwrap_or(Judgement::new(CounterId::zeroed(), Flags::NONE)),
    )
}

#[inline(always)]
fn by_policy(ctx: *mut xdp_md, cx: &Context, class: &Class, role: u32) -> Option<Judgement> {
    let (cx, class) = (checked(cx)?, checked(class)?);
    let (bank, probe) = (cx.bank()?, cx.probe());
    let (first, mut links) = (class.first_rule(bank), Flags::NONE);
    let (counter, owner, prefix, until);
    if let Some(verdict) = class.final_verdict() {
        if role == DRY {
            return None;
        }
        (counter, owner, prefix, until) =
            (cx.counter(verdict), RuleId::NONE, class.prefix, class.until);
    } else {
        let mut rule = first;
        if unlikely(first.dry_run != 0) && role == ENFORCING {
            (rule, links) = (class.enforcing_rule(bank), Flags::DRY_RULE);
        }
        let limit = class.effective_limit(cx, bank, rule);
        // Where `default` is dry too, no rule enforces.
        let judges = role == DRY || rule.dry_run == 0;
        let reason = classify::reason_to_drop(cx, rule).filter(|_| judges);
        if likely(judges && reason.is_none() && is_limiting(rule, &limit)) {
            return Some(source::visit(ctx, (cx, bank), probe, (rule, &limit), links));
        }
        counter = cx.rule_counter(rule, reason.map_or(Verdict::PASS, Verdict::drop));
        (owner, prefix, until) = (rule.id, limit.prefix, limit.until);
    }

    if !counter.is_drop() {
        fill::pass(cx, probe, counter, until, links);
    } else if !counter.is_final() && flows::is_reply(ctx, cx) {
        return Some(Judgement::new(counter.as_passed(), links));
    } else {
        let key = SourceKey::new(owner, cx.packet.family, cx.packet.source, prefix);
        fill::drop(cx, probe, &key, counter, until, links);
    }
    Some(Judgement::new(counter, links))
}

#[inline(always)]
fn is_limiting(rule: &Rule, limit: &EffectiveLimit) -> bool {
    let meters = limit.meters;
    rule.action == Action::LIMIT
        && MeterId(meters.packets.0 | meters.bytes.0 | meters.total.0 | rule.network.0)
            != MeterId::NONE
}

/// Counts the packet and returns its action.
#[inline(always)]
fn conclude(cpu: u32, counter: CounterId, len: u32) -> u32 {
    counters::count(cpu, counter, len);
    if let Some(input) = maps::test_input() {
        input.counter.set(counter);
    }
    const { assert!(XDP_PASS - 1 == XDP_DROP) };
    XDP_PASS - u32::from(counter.is_dropped())
}
