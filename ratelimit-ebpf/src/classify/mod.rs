//! What the policy says about a packet. The order of decision is: allow, then deny and bans, then
//! the first matching rule. Nothing here changes any state.

mod bans;

use core::intrinsics::{likely, unlikely};

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use ratelimit_common::{
    address::{Address, Family},
    flow::Connection,
    opaque::{checked, checked_mut},
    outcome::{Reason, Verdict},
    policy::{
        Access, Action, Bank, DEFAULT_RULE, EffectiveLimit, Generation, OverrideNode, Rule,
        RuleSet, SourceClass, TableSlot, Transport,
    },
    time::Moment,
};

use crate::{
    context::Context,
    maps::{self, Mapped, Words, search},
};

#[repr(C)]
pub struct Class {
    /// When `verdict` ends.
    pub until: Moment,
    /// The first override that covers the source.
    overrides: u32,
    /// The position of the first rule that matches, and of the first that is not dry.
    first_rule: u32,
    enforcing_rule: u32,
    overrides_are_translated: u8,
    /// Whether a list or a ban gives the verdict, and no rule is asked.
    is_final: u8,
    verdict: Verdict,
    /// The prefix length of the network that is denied or banned, as far as the cache tells apart.
    pub prefix: u8,
}

/// By CPU. These are off the stack for the same reason as the context.
#[btf_map]
static CLASSES: Mapped<Classes> = Array::new();

#[repr(C, align(64))]
struct Classes {
    packet: Class,
    source: SourceClass,
}

/// `may_be_banned` is false if the source was not banned before, and no ban can have come since.
#[inline(always)]
pub fn classify(cx: &Context, may_be_banned: bool) -> Option<&'static Class> {
    // SAFETY: it is this CPU's own, and the last result is no longer in use.
    let Classes { packet: class, source } = unsafe { &mut *CLASSES.get_ptr_mut(cx.cpu)? };
    *class = Class::DEFAULT;
    if cx.generation.has(Generation::RULES | Generation::LISTS) {
        match_lists_and_rules(cx, class, source);
    }
    if unlikely(may_be_banned && maps::state().is_some_and(|state| state.bans.any(cx.clock.now())))
        && class.is_final == 0
    {
        bans::find_ban(cx, class);
    }
    Some(class)
}

impl Class {
    /// For a policy without lists or rules.
    const DEFAULT: Self = Self {
        until: Moment::NEVER,
        overrides: 0,
        first_rule: DEFAULT_RULE,
        enforcing_rule: DEFAULT_RULE,
        overrides_are_translated: 0,
        is_final: 0,
        verdict: Verdict::PASS,
        prefix: 0,
    };

    /// The verdict of a list or a ban.
    #[inline(always)]
    pub fn final_verdict(&self) -> Option<Verdict> {
        unlikely(self.is_final != 0).then_some(self.verdict)
    }

    #[inline(always)]
    pub fn first_rule<'a>(&self, bank: &'a Bank) -> &'a Rule {
        bank.rule(self.first_rule)
    }

    /// `default` if all that match are dry, even if `default` is dry itself.
    #[inline(always)]
    pub fn enforcing_rule<'a>(&self, bank: &'a Bank) -> &'a Rule {
        bank.rule(self.enforcing_rule)
    }

    #[inline(always)]
    pub fn effective_limit(&self, cx: &Context, bank: &Bank, rule: &Rule) -> EffectiveLimit {
        let phase = rule.phase(|end| cx.clock.has_passed(end));
        let mut limit = EffectiveLimit::of_rule(rule, phase, cx.packet.family, cx.packet.source);
        if unlikely(self.overrides != 0) {
            if cx.generation.has(Generation::TIMED_OVERRIDES) {
                cx.clock.precise();
            }
            let slot = bank.entries_slot;
            let at = find_override(slot.0, self.overrides, rule.index.into(), cx.clock.now().0);
            if at != 0
                && let Some(words) = Words::of(slot)
            {
                limit.override_with(&words, at, (rule, phase), self.overrides_are_translated != 0);
            }
        }
        limit
    }

    #[inline(always)]
    fn finish(&mut self, verdict: Verdict, until: Moment, prefix: u8) {
        (self.is_final, self.verdict, self.until, self.prefix) = (1, verdict, until, prefix);
    }
}

/// Why a rule drops the packet without asking a limit, if it does.
#[inline(always)]
pub fn reason_to_drop(cx: &Context, rule: &Rule) -> Option<Reason> {
    let transport = cx.packet.service.transport;
    if unlikely(transport.hides_ports())
        && (rule.reads_ports != 0 || (rule.reads_protocol != 0 && transport == Transport::UNKNOWN))
    {
        return Some(Reason::HiddenPorts);
    }
    unlikely(rule.action == Action::DROP).then_some(Reason::Rule)
}

#[inline(always)]
pub fn is_gateway(cx: &Context, bank: &Bank) -> bool {
    search(bank.entries_slot, bank.gateways.of(cx.packet.family), &cx.packet.source) != 0
}

#[inline(always)]
fn match_lists_and_rules(cx: &Context, class: &mut Class, source: &mut SourceClass) -> Option<()> {
    let (bank, packet) = (cx.bank()?, &cx.packet);
    *source = SourceClass { from: bank.without_from, ..SourceClass::default() };
    if cx.generation.has(Generation::LISTS) {
        look_up(bank, (packet.family, &packet.source), false, source);
        if unlikely(packet.is_translated()) {
            look_up_translated(cx, source);
        }
        let spared_from = match () {
            // Before the host has a lease, it cannot know which entries would cut it off.
            () if packet.service.is_dhcp_answer() => 1,
            () if cx.connection == Connection::OWN => bank.first_deny_file as u32,
            () => u32::MAX,
        };
        match source.access(spared_from, |end| cx.clock.has_passed(end)) {
            Access::Allowed(until) => class.finish(Verdict::PASS, until, 0),
            Access::Denied(until) => {
                class.finish(Verdict::drop(Reason::Denied), until, finest_prefix(cx))
            }
            Access::Unlisted => {}
        }
        class.overrides = source.overrides;
        class.overrides_are_translated = source.overrides_are_translated as u8;
    }
    if likely(class.is_final == 0) && cx.generation.has(Generation::RULES) {
        let service = packet.service;
        let rules = (bank.services.rules(
            service.transport_in(cx.connection),
            service.source_port as u16,
            service.port as u16,
        ))
        .and(&source.from);
        source.from = rules;
        if unlikely(cx.generation.has(Generation::DESTINATIONS)) {
            match_destination(cx, &mut source.from);
        }
        class.first_rule = source.from.first();
        class.enforcing_rule = class.first_rule;
        if unlikely(class.first_rule(bank).dry_run != 0) {
            class.enforcing_rule = bank.first_enforcing(&source.from);
        }
    }
    Some(())
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn look_up_translated(cx: &Context, source: &mut SourceClass) -> u32 {
    let (Some(cx), Some(source)) = (checked(cx), checked_mut(source)) else { return 0 };
    cx.bank()
        .map(|bank| look_up(bank, (Family::IPV6, &cx.packet.sender), true, source))
        .is_some()
        .into()
}

#[inline(always)]
fn look_up(
    bank: &Bank,
    (family, address): (Family, &Address),
    is_translated: bool,
    source: &mut SourceClass,
) {
    if let at @ 1.. = search(bank.entries_slot, bank.entries.of(family), address)
        && let Some(words) = Words::of(bank.entries_slot)
    {
        source.add_entries(&words, at, is_translated);
    }
    if let at @ 1.. = search(bank.lists_slot, bank.listed.of(family), address)
        && let Some(words) = Words::of(bank.lists_slot)
    {
        source.add_lists(&words, at);
    }
}

/// Takes the rules whose `to` does not hold the destination out of `rules`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn match_destination(cx: &Context, rules: &mut RuleSet) -> u32 {
    let (Some(cx), Some(rules)) = (checked(cx), checked_mut(rules)) else { return 0 };
    let Some(bank) = cx.bank() else { return 0 };
    let at =
        search(bank.lists_slot, bank.destinations.of(cx.packet.ip_version), &cx.packet.destination);
    let Some(words) = Words::of(bank.lists_slot) else { return 0 };
    *rules = rules.and(&bank.rules_to(&words, at));
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_override(slot: u32, first: u32, rule: u32, now: u64) -> u32 {
    Words::of(TableSlot(slot))
        .map_or(0, |words| OverrideNode::find(&words, first, rule as u16, Moment(now)))
}

#[inline(always)]
fn finest_prefix(cx: &Context) -> u8 {
    match cx.packet.family {
        Family::IPV4 => 32,
        _ if cx.generation.has(Generation::FINE_IPV6) => 128,
        _ => 64,
    }
}
