//! The compiled policy. The daemon writes the bank that is not in use and then publishes a new
//! [`Generation`], so that every packet sees one whole policy.

mod generation;
mod rule;
mod service;
mod source;
mod table;

use bytemuck::{Pod, Zeroable};
pub use generation::*;
pub use rule::*;
pub use service::*;
pub use source::*;
pub use table::*;

use crate::{
    address::{Address, Nat64Prefix},
    meter::Meter,
    opaque::element,
};

/// The most different limits in one policy.
pub const MAX_LIMITS: usize = 8191;
/// A limit can have a meter for each size of lease that it is used with.
pub const MAX_METERS: usize = 16_384;
/// Besides the well-known one.
pub const MAX_NAT64_PREFIXES: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Bank {
    /// The word array of `entries`, `gateways` and `tunnel_peers`.
    pub entries_slot: TableSlot,
    /// The word array of `listed` and `destinations`, which outlives many generations.
    pub lists_slot: TableSlot,
    /// Maps to an [`EntryClass`].
    pub entries: AddressTable,
    pub gateways: AddressTable,
    pub tunnel_peers: AddressTable,
    /// Maps to a [`ListClass`].
    pub listed: AddressTable,
    /// Maps to a [`ListClass`] with the rules whose `to` holds the address.
    pub destinations: AddressTable,
    pub without_from: RuleSet,
    pub without_to: RuleSet,
    pub dry_rules: RuleSet,
    pub nat64_prefixes: [Nat64Prefix; MAX_NAT64_PREFIXES],
    pub log_budget: Meter,
    /// For each of the buckets of ICMP errors that quote a flow.
    pub error_budget: Meter,
    /// The number, as in a [`ListClass`], of the first deny list that is a file or a country.
    pub first_deny_file: u64,
    /// By position. Longer than needed, for [`element`].
    pub rules: [Rule; 2 * MAX_RULES],
    /// The position of the rule in each slot. For an unused slot, that of a rule that is all zero.
    pub positions: [u16; RuleSlot::COUNT.next_power_of_two() as usize],
    pub services: Services,
    pub meters: [Meter; MAX_METERS],
}

impl Bank {
    #[inline(always)]
    pub fn meter(&self, id: MeterId) -> &Meter {
        element(&self.meters, id.0)
    }

    #[inline(always)]
    pub fn rule(&self, position: u32) -> &Rule {
        element(&self.rules, position)
    }

    #[inline(always)]
    pub fn rule_in(&self, slot: RuleSlot) -> &Rule {
        self.rule((*element(&self.positions, slot.0)).into())
    }

    /// The rules that a destination can match. `at` is its value in the table of destinations.
    #[inline(always)]
    pub fn rules_to(&self, words: &(impl Words + ?Sized), at: u32) -> RuleSet {
        if at == 0 {
            self.without_to
        } else {
            self.without_to.or(&ListClass::read_rules(words, at))
        }
    }

    /// The position of the first of these rules that is not dry, or else of `default`.
    #[inline(always)]
    pub fn first_enforcing(&self, rules: &RuleSet) -> u32 {
        rules.combine(&self.dry_rules, |rules, dry| rules & !dry).first()
    }

    /// The IPv4 address that an IPv6 one stands for, if it is in a NAT64 prefix.
    #[inline(always)]
    pub fn translate(&self, address: Address) -> Option<Address> {
        if Nat64Prefix::WELL_KNOWN.contains(address) {
            return Some(Nat64Prefix::WELL_KNOWN.ipv4(address));
        }
        let mut prefixes = self.nat64_prefixes.iter().take_while(|prefix| prefix.is_set());
        Some(prefixes.find(|prefix| prefix.contains(address))?.ipv4(address))
    }
}

/// A position in the map of word arrays.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct TableSlot(pub u32);

impl TableSlot {
    pub const COUNT: usize = 5;

    /// Three take turns, so that a packet that started two policies ago still finds its own.
    pub fn next_for_entries(self) -> Self {
        Self((self.0 + 1) % 3)
    }

    pub fn is_for_lists(self) -> bool {
        self.0 >= 3
    }

    pub fn next_for_lists(self) -> Self {
        Self(if self.0 == 3 { 4 } else { 3 })
    }
}
