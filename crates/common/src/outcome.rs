//! What became of a packet, and where that is counted.

use bytemuck::{Pod, Zeroable};

use crate::{policy::RuleSlot, shared::Word};

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    Rate,
    Bandwidth,
    Network,
    Total,
    NewSource,
    Denied,
    Banned,
    /// A rule whose action is `drop`.
    Rule,
    HiddenPorts,
    /// So many VLAN tags or MPLS labels that the source was not reached.
    Malformed,
}

impl Reason {
    pub const ALL: [Self; 10] = [
        Self::Rate,
        Self::Bandwidth,
        Self::Network,
        Self::Total,
        Self::NewSource,
        Self::Denied,
        Self::Banned,
        Self::Rule,
        Self::HiddenPorts,
        Self::Malformed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rate => "rate",
            Self::Bandwidth => "bandwidth",
            Self::Network => "network",
            Self::Total => "total",
            Self::NewSource => "new_source",
            Self::Denied => "denied",
            Self::Banned => "banned",
            Self::Rule => "rule",
            Self::HiddenPorts => "hidden_ports",
            Self::Malformed => "malformed",
        }
    }
}

/// Every packet has exactly one of the first three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Outcome {
    Passed,
    Dropped(Reason),
    /// Delivered, but a dry run or a dry rule would have dropped it.
    WouldDrop(Reason),
    /// A dry rule would have dropped it, and it is also counted as dropped by another rule.
    WouldDropToo(Reason),
}

/// A passed packet, or the reason to drop one.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Verdict(u8);

impl Verdict {
    pub const PASS: Self = Self(0);

    #[inline(always)]
    pub const fn drop(reason: Reason) -> Self {
        Self(reason as u8 + 1)
    }

    #[inline(always)]
    pub fn drops(self) -> bool {
        self != Self::PASS
    }

    /// Whether the source's own limit gave it.
    #[inline(always)]
    pub fn is_by_own_limit(self) -> bool {
        self.0.wrapping_sub(1) <= Reason::Bandwidth as u8
    }

    pub fn reason(self) -> Option<Reason> {
        Reason::ALL.get(usize::from(self.0).checked_sub(1)?).copied()
    }
}

/// Which of the three outcomes with a reason a drop has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Dropped,
    WouldDrop,
    WouldDropToo,
}

/// The position of a rule's outcome among one CPU's counters.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct CounterId(u16);

impl CounterId {
    pub const PER_RULE: u16 = 32;
    pub const PER_CPU: u32 = RuleSlot::COUNT as u32 * Self::PER_RULE as u32;

    #[inline(always)]
    pub fn new(rule: RuleSlot, verdict: Verdict, effect: Effect) -> Self {
        let outcome = if verdict.drops() { u16::from(verdict.0) * 3 - effect as u16 } else { 0 };
        Self(rule.0 * Self::PER_RULE + outcome)
    }

    #[inline(always)]
    pub fn passed(rule: RuleSlot) -> Self {
        Self(rule.0 * Self::PER_RULE)
    }

    /// Whether the verdict is to drop, be it only in a dry run.
    #[inline(always)]
    pub fn is_drop(self) -> bool {
        !self.0.is_multiple_of(Self::PER_RULE)
    }

    /// Turns [`Outcome::WouldDrop`] into [`Outcome::WouldDropToo`].
    #[inline(always)]
    pub fn as_would_drop_too(self) -> Self {
        Self(self.0 - (Effect::WouldDropToo as u16 - Effect::WouldDrop as u16))
    }

    /// The counter of the packets that the same rule passes.
    #[inline(always)]
    pub fn as_passed(self) -> Self {
        Self(self.0 & !(Self::PER_RULE - 1))
    }

    /// The form in which it crosses BPF function calls.
    #[inline(always)]
    pub fn bits(self) -> u32 {
        self.0.into()
    }

    #[inline(always)]
    pub fn from_bits(bits: u32) -> Self {
        Self(bits as u16)
    }

    /// Whether the packet is really dropped.
    #[inline(always)]
    pub fn is_dropped(self) -> bool {
        const EVERY_THIRD: u32 = 0b1001001001001001001001001001000;
        EVERY_THIRD >> (self.0 % Self::PER_RULE) & 1 != 0
    }

    /// All of a rule's counters.
    pub fn of_rule(rule: RuleSlot) -> impl Iterator<Item = Self> {
        (0..=3 * Reason::ALL.len() as u16).map(move |at| Self(rule.0 * Self::PER_RULE + at))
    }

    #[inline(always)]
    pub fn on_cpu(self, cpu: u32) -> u32 {
        cpu * Self::PER_CPU + u32::from(self.0)
    }

    #[inline(always)]
    pub fn rule(self) -> RuleSlot {
        RuleSlot(self.0 / Self::PER_RULE)
    }

    #[inline(always)]
    pub fn verdict(self) -> Verdict {
        Verdict((self.0 % Self::PER_RULE).div_ceil(3) as u8)
    }

    pub fn outcome(self) -> Outcome {
        match (self.verdict().reason(), self.0 % Self::PER_RULE % 3) {
            (None, _) => Outcome::Passed,
            (Some(reason), 0) => Outcome::Dropped(reason),
            (Some(reason), 2) => Outcome::WouldDrop(reason),
            (Some(reason), _) => Outcome::WouldDropToo(reason),
        }
    }
}

/// Written by one CPU only.
#[repr(C)]
#[derive(Zeroable)]
pub struct Counter {
    pub packets: Word,
    pub bytes: Word,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counter_ids_keep_rule_reason_and_effect() {
        let rule = RuleSlot(RuleSlot::COUNT - 1);
        for reason in Reason::ALL {
            for (effect, outcome) in [
                (Effect::Dropped, Outcome::Dropped(reason)),
                (Effect::WouldDrop, Outcome::WouldDrop(reason)),
                (Effect::WouldDropToo, Outcome::WouldDropToo(reason)),
            ] {
                let id = CounterId::new(rule, Verdict::drop(reason), effect);
                assert_eq!((id.rule(), id.outcome()), (rule, outcome));
                assert_eq!(id.is_dropped(), effect == Effect::Dropped);
                assert!(CounterId::of_rule(rule).any(|other| other == id));
            }
        }
        let passed = CounterId::new(rule, Verdict::PASS, Effect::WouldDrop);
        assert_eq!((passed.rule(), passed.outcome()), (rule, Outcome::Passed));
    }
}
