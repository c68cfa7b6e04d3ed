//! The packet at hand, for the stages after the fast path.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use ratelimit_common::{
    flow::Connection,
    outcome::{CounterId, Effect, Verdict},
    policy::{Bank, Generation, Rule, RuleSlot},
    shared::Shared,
    state::{CacheEntry, Place, Probe, SourceKey},
};

use crate::{
    clock::Clock,
    maps::{self, Mapped},
    parse::{Charge, Packet},
    records::Limit,
};

/// By CPU. In a map, because all functions of a call chain share 512 bytes of stack.
#[btf_map]
static CONTEXTS: Mapped<Context> = Array::new();

#[repr(C, align(64))]
pub struct Context {
    pub packet: Packet,
    pub generation: Generation,
    pub connection: Connection,
    pub cpu: u32,
    /// Counts the times that this CPU has found a set of its cache full.
    pub full_sets: Shared<u32>,
    pub clock: Clock,
    pub place: Place,
    /// For the rule that is being asked.
    pub probe: Shared<Probe>,
    pub log: LogLine,
    /// By [`Level`].
    limits: [Shared<Limit>; 3],
}

/// A packet's limits, in the order in which it is charged to them.
#[derive(Clone, Copy)]
pub enum Level {
    Source,
    Network,
    Total,
}

/// What the filter hands to the logging program.
#[repr(C)]
pub struct LogLine {
    pub source: Shared<SourceKey>,
    pub action: Shared<u32>,
    pub is_due: Shared<u32>,
}

/// Call once for each packet.
#[inline(always)]
pub fn of_cpu(cpu: u32) -> Option<&'static mut Context> {
    // SAFETY: it is this CPU's own, and a CPU finishes one packet before it starts another. The
    // daemon refuses to start on a kernel where that does not hold.
    Some(unsafe { &mut *CONTEXTS.get_ptr_mut(cpu)? })
}

impl Context {
    #[inline(always)]
    pub fn probe(&self) -> &Probe {
        // SAFETY: it is set only between one rule's verdict and the next.
        unsafe { &*self.probe.as_ptr() }
    }

    /// Keeps a limit off the stack, and until a later level may have it refunded.
    #[inline(always)]
    pub fn set_limit(&self, level: Level, limit: Limit) -> &Limit {
        // SAFETY: each level is set once for each rule, and not borrowed beyond that rule's verdict.
        unsafe { self.limits[level as usize].as_ptr().write(limit) };
        self.limit(level)
    }

    #[inline(always)]
    pub fn limit(&self, level: Level) -> &Limit {
        // SAFETY: see `set_limit`.
        unsafe { &*self.limits[level as usize].as_ptr() }
    }

    #[inline(always)]
    pub fn bank(&self) -> Option<&'static Bank> {
        Some(maps::control()?.bank(self.generation))
    }

    /// Whether a live entry gives the verdict. No lease pays for the fragments that are to come.
    #[inline(always)]
    pub fn is_decided_by(&self, entry: &CacheEntry) -> bool {
        let Charge { packets, bytes } = self.packet.charge;
        entry.decides(bytes) && (packets == 1 || !entry.is_lease())
    }

    /// Where a verdict that no rule gave is counted.
    #[inline(always)]
    pub fn counter(&self, verdict: Verdict) -> CounterId {
        CounterId::new(RuleSlot::NONE, verdict, self.effect(false))
    }

    #[inline(always)]
    pub fn rule_counter(&self, rule: &Rule, verdict: Verdict) -> CounterId {
        CounterId::new(rule.id.slot(), verdict, self.effect(rule.dry_run != 0))
    }

    #[inline(always)]
    fn effect(&self, is_dry_rule: bool) -> Effect {
        let is_dry = is_dry_rule || self.generation.has(Generation::DRY_RUN);
        if is_dry { Effect::WouldDrop } else { Effect::Dropped }
    }
}
