//! Every packet that the fast path has left undecided. It gets a [`Context`], and goes through all
//! stages that its cache entries cannot stand in for.

use core::intrinsics::{likely, unlikely};

use aya_ebpf::{bindings::xdp_md, programs::XdpContext};
use bytemuck::Zeroable;
use ratelimit_common::{
    flow::Connection,
    opaque::{checked, checked_mut},
    outcome::{CounterId, Reason, Verdict},
    policy::{Action, EffectiveLimit, Generation, MeterId, Rule, RuleId, RuleSlot, Transport},
    state::{Flags, Place, SourceKey},
};

use super::conclude::{conclude, with_dry_rule};
use crate::{
    cache::{self, fill},
    classify, clock,
    context::{self, Context},
    flows::{fragments, ingress},
    maps,
    meter::{Judgement, shared, source},
    parse::{
        self, IpHeader, Packet, Parsed,
        plain::{self, Plain, Visitor},
    },
    report::{log, tap},
};

#[inline(always)]
pub fn filter(ctx: &XdpContext) -> Option<u32> {
    let (cpu, tick) = clock::cpu_and_tick();
    let cx = context::of_cpu(cpu)?;
    cx.cpu = cpu;
    // The tag's time must be the context's.
    cx.place = cx.place.at(tick);
    cx.clock.start_packet(tick);
    let is_parsed = cx.place.set != Place::NONE.set && plain::visit(ctx, Fill(ctx, &mut cx.packet));
    let mut counter = TO_JUDGE;
    if unlikely(!is_parsed) {
        counter = parse_any_frame(ctx.ctx, cx);
    }
    if unlikely(!is_parsed || cx.place.set == Place::OF_FRAGMENT.set) && counter == TO_JUDGE {
        counter = locate(ctx.ctx, cx);
    }
    if likely(counter == TO_JUDGE) {
        counter = judge(cx)?.bits();
    }
    let counter = CounterId::from_bits(counter);
    if unlikely(cx.generation.has(Generation::TAP)) {
        tap::offer(ctx.ctx, counter, &cx.packet);
    }
    Some(log::finish(ctx, cx, conclude(cx.cpu, counter, cx.packet.len)))
}

struct Fill<'a>(&'a XdpContext, &'a mut Packet);

impl Visitor for Fill<'_> {
    type Output = bool;

    #[inline(always)]
    fn plain(self, plain: Plain<impl IpHeader>) -> bool {
        plain.copy_to(self.1, self.0);
        // The rest of its header may be in the next buffer.
        likely(!self.1.service.transport.hides_ports())
    }

    #[inline(always)]
    fn other(self) -> bool {
        false
    }
}

/// What [`parse_any_frame`] returns in place of a counter when it has filled the context.
const TO_JUDGE: u32 = u32::MAX;

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn parse_any_frame(ctx: *mut xdp_md, cx: &mut Context) -> u32 {
    let (Some(cx), Some(control)) = (checked_mut(cx), maps::control()) else { return 0 };
    let generation = control.generation.get();
    cx.generation = generation;
    match parse::parse(&XdpContext::new(ctx), &mut cx.packet, generation, control.bank(generation))
    {
        Parsed::Ip => {}
        Parsed::Exempt => return CounterId::passed(RuleSlot::NONE).bits(),
        Parsed::Malformed => return cx.counter(Verdict::drop(Reason::Malformed)).bits(),
    }
    TO_JUDGE
}

/// Finds the packet's connection and its place in the cache. Returns [`TO_JUDGE`], or the counter
/// of a fragment whose datagram is being dropped.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn locate(ctx: *mut xdp_md, cx: &mut Context) -> u32 {
    let (Some(cx), Some(control)) = (checked_mut(cx), maps::control()) else { return 0 };
    let (generation, cpu, tick) = (cx.generation, cx.cpu, cx.clock.tick());
    cx.connection = if cx.packet.fragment.is_later() {
        let Some(datagram) = fragments::datagram(&cx.packet, cx.packet.fragment, tick) else {
            return 0;
        };
        let connection = datagram.take(cx.packet.len);
        if connection == Connection::NONE
            && let Some(counter) = datagram.dropped_as()
        {
            return counter.bits();
        }
        connection
    } else if !cx.packet.service.icmp.is_error() {
        ingress::connection(&cx.packet, (control, generation), tick, |now, is_asked| {
            ingress::look_up_packet(&cx.packet, now, is_asked)
        })
    } else if generation.has(Generation::EXEMPT_OWN) && ingress::is_wanted_error(ctx, cx) != 0 {
        Connection::OWN
    } else {
        Connection::NONE
    };
    let changes = control.changes.of(cx.packet.family, cx.packet.source);
    // The count must not be newer than the policy.
    cx.place = match control.generation.get() == generation {
        true => cache::place_of_packet(
            (&cx.packet, cx.connection, cx.packet.charge.packets),
            control,
            (changes, generation),
            (cpu, tick),
        ),
        false => Place::NONE,
    };
    TO_JUDGE
}

/// Which of a packet's two rules is asked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Enforcing,
    Dry,
}

#[inline(always)]
fn judge(cx: &Context) -> Option<CounterId> {
    // The cache cannot tell a DHCP answer from its source's other packets.
    let place =
        || if unlikely(cx.packet.service.is_dhcp_answer()) { Place::NONE } else { cx.place };
    let Judgement { mut counter, flags, .. } = by_rule(cx, place(), Role::Enforcing)?;
    if unlikely(flags.has(Flags::DRY_RULE)) {
        let dry = by_rule(cx, place().for_dry_rule(), Role::Dry)?;
        counter = with_dry_rule(cx.cpu, counter, dry.counter, cx.packet.len);
    }
    if unlikely(cx.packet.fragment.is_first()) {
        fragments::note_first_fragment(cx, counter.bits(), flags.has(Flags::RECORD).into());
    }
    if !counter.is_dropped() {
        ingress::note_pass(&cx.packet, cx.connection, cx.clock.tick(), |now| {
            ingress::mark_packet(&cx.packet, now)
        });
    }
    // A flood of new sources would pay for a lookup with each packet.
    if counter.is_drop()
        && cx.packet.service.is(Transport::TCP)
        && counter.verdict() != Verdict::drop(Reason::NewSource)
        && ingress::is_established(cx)
    {
        maps::state()?.rule(counter.rule()).established_drops.add(1);
    }
    Some(counter)
}

/// Asks the cache or else the policy, and then the shared limits.
#[inline(always)]
fn by_rule(cx: &Context, place: Place, role: Role) -> Option<Judgement> {
    let probe = cache::probe(place);
    cx.probe.set(probe);
    let mut judgement = Judgement::by(probe.found);
    let found = cache::entry(probe.found);
    if !found.is_some_and(|entry| entry.is_live(probe.tag) && cx.is_decided_by(entry)) {
        // A ban would have made the entry of a limited source outdated.
        let was_limited = found
            .is_some_and(|entry| entry.matches(probe.tag) && entry.flags.get().has(Flags::RECORD));
        let may_be_banned =
            role == Role::Enforcing && !was_limited && cx.connection != Connection::OWN;
        judgement =
            bytemuck::cast(ask_policy(cx, (role == Role::Dry).into(), may_be_banned.into()));
        if judgement.flags.has(Flags::RECORD) {
            judgement =
                source::visit(cx, cx.bank()?.rule_in(judgement.counter.rule()), judgement.flags);
        }
    }
    let entry = cache::entry(judgement.entry);
    if let Some(entry) = entry {
        judgement = Judgement::new(entry.counter.get(), entry.flags.get());
        if entry.is_lease() {
            judgement.counter = judgement.counter.as_passed();
        }
    }
    let (mut counter, meets_shared_limits) =
        (judgement.counter, judgement.flags.has(Flags::SHARED_LIMITS));
    if meets_shared_limits {
        counter = shared::charge(cx, counter.rule(), judgement.flags);
    }
    judgement.counter = counter;
    match entry {
        None if meets_shared_limits && counter.is_drop() => {
            _ = source::refund_source(cx, counter.bits())
        }
        // Making room for the network's entry can have evicted this one.
        Some(entry) if likely(entry.matches(cx.probe().tag)) => {
            _ = if counter.is_drop() {
                entry.count_drop_as(counter)
            } else {
                entry.pass(cx.packet.len)
            };
        }
        _ => {}
    }
    Some(judgement)
}

/// Returns a [`Judgement`]. If that has [`Flags::RECORD`], the source's record decides, under the
/// limit that is left in the context.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn ask_policy(cx: &Context, is_dry: u32, may_be_banned: u32) -> u64 {
    let judgement =
        by_policy(cx, if is_dry != 0 { Role::Dry } else { Role::Enforcing }, may_be_banned != 0);
    bytemuck::cast(judgement.unwrap_or(Judgement::new(CounterId::zeroed(), Flags::NONE)))
}

#[inline(always)]
fn by_policy(cx: &Context, role: Role, may_be_banned: bool) -> Option<Judgement> {
    let cx = checked(cx)?;
    let class = classify::classify(cx, may_be_banned)?;
    let (bank, probe) = (cx.bank()?, cx.probe());
    let (first, mut links) = (class.first_rule(bank), Flags::NONE);
    let (counter, owner, prefix, until);
    if let Some(verdict) = class.final_verdict() {
        if role == Role::Dry {
            return None;
        }
        (counter, owner, prefix, until) =
            (cx.counter(verdict), RuleId::NONE, class.prefix, class.until);
    } else {
        let mut rule = first;
        if unlikely(first.dry_run != 0) && role == Role::Enforcing {
            (rule, links) = (class.enforcing_rule(bank), Flags::DRY_RULE);
        }
        let limit = class.effective_limit(cx, bank, rule);
        // Where `default` is dry too, no rule enforces.
        let judges = (role == Role::Dry || rule.dry_run == 0) && cx.connection != Connection::OWN;
        let reason = classify::reason_to_drop(cx, rule).filter(|_| judges);
        if likely(
            judges && reason.is_none() && is_limiting(rule, &limit) && !cx.connection.is_exempt(),
        ) {
            source::set_limit(cx, rule, &limit);
            return Some(Judgement::new(
                CounterId::passed(rule.id.slot()),
                links.with(Flags::RECORD),
            ));
        }
        counter = cx.rule_counter(rule, reason.map_or(Verdict::PASS, Verdict::drop));
        (owner, prefix, until) = (rule.id, limit.prefix, limit.until);
    }

    if !counter.is_drop() {
        fill::pass(cx, probe, counter, until, links);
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
