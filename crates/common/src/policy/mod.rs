//! The compiled policy. The daemon writes the bank that is not in use and then publishes a new
//! [`Generation`], so that every packet sees one whole policy.

mod rule;
mod service;
mod source;
mod table;

use bytemuck::{Pod, Zeroable};
pub use rule::*;
pub use service::*;
pub use source::*;
pub use table::*;

use crate::{meter::Meter, opaque::element, report::Tap, shared::Shared};

#[repr(C)]
#[derive(Zeroable)]
pub struct Control {
    pub generation: Shared<Generation>,
    pub own_ports: Shared<PortRange>,
    _line: [u64; 6],
    pub banks: [Bank; 2],
    pub tap: Tap,
}

/// The local ports of connections that this host opens.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct PortRange {
    pub first: u32,
    pub len: u32,
}

impl PortRange {
    #[inline(always)]
    pub fn contains(self, port: u16) -> bool {
        u32::from(port).wrapping_sub(self.first) < self.len
    }
}

/// Read once for each packet: the bank in use, the features that the fast path must mind, and
/// random bits that void every cached verdict.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Generation(pub u64);

impl Generation {
    pub const SECOND_BANK: u64 = 1;
    /// Rules other than `default` exist.
    pub const RULES: u64 = 1 << 1;
    pub const DESTINATIONS: u64 = 1 << 2;
    /// Addresses within one IPv6 /64 can differ in their treatment.
    pub const FINE_IPV6: u64 = 1 << 3;
    pub const DRY_RUN: u64 = 1 << 4;
    pub const TAP: u64 = 1 << 5;
    pub const FLAGS: u64 = (1 << 6) - 1;

    #[inline(always)]
    pub fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    #[inline(always)]
    pub fn bank(self) -> usize {
        (self.0 & Self::SECOND_BANK) as usize
    }
}

pub const MAX_METERS: usize = 8192;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Bank {
    /// The word array of `entries` and `gateways`.
    pub entries_slot: TableSlot,
    /// The word array of `listed` and `destinations`, which outlives many generations.
    pub lists_slot: TableSlot,
    /// To [`EntryClass`].
    pub entries: AddressTable,
    pub gateways: AddressTable,
    /// To [`ListClass`].
    pub listed: AddressTable,
    /// To a [`ListClass`] with the rules whose `to` holds the address.
    pub destinations: AddressTable,
    pub without_from: RuleSet,
    pub without_to: RuleSet,
    pub dry_rules: RuleSet,
    /// How fast new records may push old ones out of a full table.
    /// The first is for strangers, the second for sources that have proven themselves.
    pub eviction_budgets: [Meter; 2],
    pub log_budget: Meter,
    /// Longer than needed, for [`element`].
    pub rules: [Rule; 2 * MAX_RULES],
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
}

/// A position in the map of word arrays.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct TableSlot(pub u32);

impl TableSlot {
    pub const COUNT: usize = 5;

    /// Three take turns, so that a packet still on its way through the last policy but one
    /// finds its own.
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
