//! What the address tables say about a source. A table's value is the position of one of these
//! among the same words.

use super::{DEFAULT_RULE, MeterId, Meters, Rule, RuleSet, Words};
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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

/// The most nodes that may stand between an address and its rule's own limit.
pub const MAX_OVERRIDE_CHAIN: usize = 512;

/// One override in some rules. Nodes are chained from the longest prefix to the shortest.
#[derive(Clone, Copy, Debug)]
pub struct OverrideNode {
    pub next: u32,
    pub packets: MeterId,
    pub bytes: MeterId,
    pub until: Moment,
    pub prefix: u8,
    pub rules: RuleSet,
    pub in_default: bool,
}

impl OverrideNode {
    pub fn to_words(self) -> [u64; 8] {
        let limit = u64::from(self.prefix) << 32
            | u64::from(self.bytes.0) << 16
            | u64::from(self.packets.0);
        let [a, b, c, d] = self.rules.0;
        [self.next.into(), self.until.0, limit, a, b, c, d, self.in_default.into()]
    }

    /// Follows the chain from `at` to the first node in force for the rule at `position`.
    #[inline(always)]
    pub fn find(words: &(impl Words + ?Sized), mut at: u32, position: u32, now: Moment) -> u32 {
        let position = position.min(DEFAULT_RULE);
        for _ in 0..MAX_OVERRIDE_CHAIN {
            let applies = |at| words.word(at + 3 + position / 64) >> (position % 64) & 1 != 0;
            if at == 0 || (applies(at) && now.0 < words.word(at + 1)) {
                return at;
            }
            at = words.word(at) as u32;
        }
        0
    }
}

/// What one rule holds one source to.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub meters: Meters,
    /// How much of the address counts as the source.
    pub prefix: u8,
    pub standing: Standing,
    pub until: Moment,
}

/// How a source without a record fares against the budget for new sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Stranger,
    /// In a small network with an override, which a flood of random addresses seldom hits.
    Expected,
    /// An override names this very source.
    Named,
}

/// A small network has at most 65,536 sources: an IPv4 /16 or an IPv6 /48.
const SMALL_NETWORK_BITS: u8 = 16;

impl Terms {
    #[inline(always)]
    pub fn of_rule(rule: &Rule, family: Family, address: Address, now: Moment) -> Self {
        let (meters, until) = if now < rule.timed_until {
            (rule.timed, rule.timed_until)
        } else {
            (rule.meters, Moment::NEVER)
        };
        let link_local = family == Family::IPV6 && address.is_link_local();
        let prefix = if link_local { 128 } else { rule.per[family.index()] };
        Self { meters, prefix, standing: Standing::Stranger, until }
    }

    /// Applies the [`OverrideNode`] at `at`.
    #[inline(always)]
    pub fn override_with(&mut self, words: &(impl Words + ?Sized), at: u32) {
        let limit = words.word(at + 2);
        let (packets, bytes) = (MeterId(limit as u16), MeterId((limit >> 16) as u16));
        if packets != MeterId::INHERITED {
            self.meters.packets = packets;
        }
        if bytes != MeterId::INHERITED {
            self.meters.bytes = bytes;
        }
        let prefix = (limit >> 32) as u8;
        self.standing = match self.prefix.saturating_sub(prefix) {
            0 => Standing::Named,
            1..=SMALL_NETWORK_BITS => Standing::Expected,
            _ => Standing::Stranger,
        };
        self.prefix = self.prefix.max(prefix);
        self.until = self.until.min(Moment(words.word(at + 1)));
    }
}
