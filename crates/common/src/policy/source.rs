//! What the address tables say about a source. A table's value is the position of one of these
//! among the same words.

use bytemuck::{Pod, Zeroable};

use super::{MeterId, Meters, PHASES, Phase, Rule, RuleSet, Words};
use crate::{
    address::{Address, Family},
    time::Moment,
};

/// The `allow`, `deny` and override entries that cover an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct EntryClass {
    pub allowed_until: Moment,
    pub denied_until: Moment,
    /// The first [`OverrideNode`], or zero.
    pub overrides: u32,
}

impl EntryClass {
    pub fn to_words(self) -> [u64; 3] {
        [self.allowed_until.0, self.denied_until.0, self.overrides.into()]
    }

    #[inline(always)]
    pub fn read(words: &(impl Words + ?Sized), at: u32) -> Self {
        Self {
            allowed_until: Moment(words.word(at)),
            denied_until: Moment(words.word(at + 1)),
            overrides: words.word(at + 2) as u32,
        }
    }
}

/// The lists that hold an address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct ListClass {
    /// One more than the position of the first allow list that holds it, or zero.
    pub allowed_by: u32,
    pub denied_by: u32,
}

impl ListClass {
    /// `from` holds the rules that list the address.
    pub fn to_words(self, from: RuleSet) -> [u64; 5] {
        let [a, b, c, d] = from.0;
        [u64::from(self.allowed_by) << 32 | u64::from(self.denied_by), a, b, c, d]
    }

    #[inline(always)]
    pub fn read(words: &(impl Words + ?Sized), at: u32) -> Self {
        let word = words.word(at);
        Self { allowed_by: (word >> 32) as u32, denied_by: word as u32 }
    }

    #[inline(always)]
    pub fn read_rules(words: &(impl Words + ?Sized), at: u32) -> RuleSet {
        let word = |index| words.word(at + index);
        RuleSet([word(1), word(2), word(3), word(4)])
    }
}

/// All that the two tables of sources say about a packet's source.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct SourceClass {
    /// An entry from a list never ends.
    pub allowed_until: Moment,
    /// By a command. That also applies to DHCP answers.
    pub denied_until: Moment,
    pub lists: ListClass,
    /// The first [`OverrideNode`], or zero.
    pub overrides: u32,
    /// The overrides are for the IPv6 address of a source that is judged as IPv4.
    pub overrides_are_translated: u32,
    /// The rules whose `from` holds the source.
    pub from: RuleSet,
}

impl SourceClass {
    /// Adds what the table of entries says. `at` is the table's value for the address.
    #[inline(always)]
    pub fn add_entries(&mut self, words: &(impl Words + ?Sized), at: u32, is_translated: bool) {
        let class = EntryClass::read(words, at);
        self.allowed_until = self.allowed_until.max(class.allowed_until);
        self.denied_until = self.denied_until.max(class.denied_until);
        if self.overrides == 0 {
            (self.overrides, self.overrides_are_translated) =
                (class.overrides, is_translated.into());
        }
    }

    /// Adds what the table of lists says.
    #[inline(always)]
    pub fn add_lists(&mut self, words: &(impl Words + ?Sized), at: u32) {
        let class = ListClass::read(words, at);
        if class.allowed_by != 0 {
            (self.lists.allowed_by, self.allowed_until) = (class.allowed_by, Moment::NEVER);
        }
        if class.denied_by != 0 {
            self.lists.denied_by = class.denied_by;
        }
        self.from = self.from.or(&ListClass::read_rules(words, at));
    }

    /// Allow wins over deny. The deny lists from the number `spared_from` on do not apply.
    #[inline(always)]
    pub fn access(&self, spared_from: u32, mut has_passed: impl FnMut(Moment) -> bool) -> Access {
        if !has_passed(self.allowed_until) {
            Access::Allowed(self.allowed_until)
        } else if self.lists.denied_by != 0 && self.lists.denied_by < spared_from {
            Access::Denied(Moment::NEVER)
        } else if !has_passed(self.denied_until) {
            Access::Denied(self.denied_until)
        } else {
            Access::Unlisted
        }
    }
}

/// With the time until which that holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Allowed(Moment),
    Denied(Moment),
    Unlisted,
}

/// The most overrides that may cover one address.
pub const MAX_OVERRIDE_CHAIN: usize = 512;

/// One override. Nodes are chained from the longest prefix to the shortest.
#[derive(Clone, Copy, Debug)]
pub struct OverrideNode {
    pub next: u32,
    pub until: Moment,
    pub prefix: u8,
    pub meters: OverrideMeters,
}

/// What an override comes to in a range of rules. Overrides with the same limit share it, so that
/// memory grows with the sum of rules and overrides.
#[derive(Clone, Copy, Debug)]
pub struct OverrideMeters {
    /// The position of each rule's [`OverrideMeters::words`].
    pub at: u32,
    pub first_rule: u16,
    pub rules: u16,
}

impl OverrideMeters {
    const WORDS_PER_RULE: u32 = 2;

    /// The meters for packets and bytes in each of a rule's phases.
    pub fn words(meters: [[MeterId; 2]; PHASES]) -> [u64; Self::WORDS_PER_RULE as usize] {
        let [a, b, c] =
            meters.map(|[packets, bytes]| u64::from(bytes.0) << 16 | u64::from(packets.0));
        [b << 32 | a, c]
    }
}

impl OverrideNode {
    pub fn to_words(self) -> [u64; 3] {
        let OverrideMeters { at, first_rule, rules } = self.meters;
        let scope = u64::from(self.prefix) << 32 | u64::from(rules) << 16 | u64::from(first_rule);
        [u64::from(at) << 32 | u64::from(self.next), self.until.0, scope]
    }

    #[inline(always)]
    pub fn prefix(words: &(impl Words + ?Sized), at: u32) -> u8 {
        (words.word(at + 2) >> 32) as u8
    }

    /// Follows the chain from `at` to the first node in force for the rule with this index.
    #[inline(always)]
    pub fn find(words: &(impl Words + ?Sized), mut at: u32, rule: u16, now: Moment) -> u32 {
        for _ in 0..MAX_OVERRIDE_CHAIN {
            if at == 0 {
                break;
            }
            let scope = words.word(at + 2);
            if rule.wrapping_sub(scope as u16) < (scope >> 16) as u16 && now.0 < words.word(at + 1)
            {
                return at;
            }
            at = words.word(at) as u32;
        }
        0
    }
}

/// The limit that one rule holds one source to.
#[derive(Clone, Copy, Debug)]
pub struct EffectiveLimit {
    pub meters: Meters,
    /// How much of the address counts as the source.
    pub prefix: u8,
    pub priority: Priority,
    pub until: Moment,
    /// The meters are those of an override for the IPv6 address of a source behind NAT64.
    pub is_translated: bool,
}

/// How a source without a record draws on the budget for new sources.
#[repr(u16)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Normal,
    /// In a small network with an override, which a flood of random addresses seldom hits.
    Expected,
    /// An override names this very source, so it needs no budget.
    Named,
}

/// A small network has at most 65,536 sources: an IPv4 /16 or an IPv6 /48.
const SMALL_NETWORK_BITS: u8 = 16;

impl EffectiveLimit {
    #[inline(always)]
    pub fn of_rule(rule: &Rule, phase: Phase, family: Family, address: Address) -> Self {
        let link_local = family == Family::IPV6 && address.is_link_local();
        let prefix = if link_local { 128 } else { rule.per[family.index()] };
        Self {
            meters: phase.meters,
            prefix,
            priority: Priority::Normal,
            until: phase.end,
            is_translated: false,
        }
    }

    /// Applies the [`OverrideNode`] at `at`. The prefix length of a translated one is that of an
    /// IPv6 network, and says nothing about the IPv4 source.
    #[inline(always)]
    pub fn override_with(
        &mut self,
        words: &(impl Words + ?Sized),
        at: u32,
        (rule, phase): (&Rule, Phase),
        is_translated: bool,
    ) {
        let scope = words.word(at + 2);
        let offset =
            u32::from(rule.index.wrapping_sub(scope as u16)) * OverrideMeters::WORDS_PER_RULE;
        let meters = words.word((words.word(at) >> 32) as u32 + offset + phase.index / 2);
        let meters = meters >> (phase.index % 2 * 32);
        (self.meters.packets, self.meters.bytes) =
            (MeterId(meters as u16), MeterId((meters >> 16) as u16));
        self.until = self.until.min(Moment(words.word(at + 1)));
        self.is_translated = is_translated;
        if !is_translated {
            let prefix = OverrideNode::prefix(words, at);
            self.priority = match self.prefix.saturating_sub(prefix) {
                0 => Priority::Named,
                1..=SMALL_NETWORK_BITS => Priority::Expected,
                _ => Priority::Normal,
            };
            self.prefix = self.prefix.max(prefix);
        }
    }
}
