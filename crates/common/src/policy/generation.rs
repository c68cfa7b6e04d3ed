//! Which policy is in force, and which cached verdicts a change has made invalid.
//!
//! A packet's cache tag includes two counts of changes: one for all sources,
//! and one for its own group of networks. So a `deny` or a ban leaves the other sources' entries alone.

use bytemuck::{Pod, Zeroable};

use crate::{
    address::{Address, Family},
    opaque::element,
    shared::Word,
};

/// Read once for each packet. The low half holds the flags below, and the high half counts the
/// changes that concern all sources.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Generation(u64);

impl Generation {
    pub const SECOND_BANK: u32 = 1;
    /// Rules other than `default` exist.
    pub const RULES: u32 = 1 << 1;
    /// Some rule has `source_ports`.
    pub const SOURCE_PORTS: u32 = 1 << 2;
    /// Some rule has `to`.
    pub const DESTINATIONS: u32 = 1 << 3;
    /// Addresses within one IPv6 /64 can get different verdicts.
    pub const FINE_IPV6: u32 = 1 << 4;
    /// There are NAT64 prefixes besides the well-known one.
    pub const NAT64: u32 = 1 << 5;
    /// Some override has an expiry.
    pub const TIMED_OVERRIDES: u32 = 1 << 6;
    pub const DRY_RUN: u32 = 1 << 7;
    /// Somebody is capturing.
    pub const TAP: u32 = 1 << 8;
    /// An address table of sources has entries.
    pub const LISTS: u32 = 1 << 9;
    /// The host has tunnels.
    pub const TUNNELS: u32 = 1 << 10;
    /// Replies on the host's own flows meet no limit.
    pub const EXEMPT_OWN: u32 = 1 << 11;
    /// Some rule has `established`.
    pub const ESTABLISHED: u32 = 1 << 12;

    /// Whether it has any of `flags`.
    #[inline(always)]
    pub fn has(self, flags: u32) -> bool {
        self.flags() & flags != 0
    }

    #[inline(always)]
    pub fn flags(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub fn bank(self) -> usize {
        (self.flags() & Self::SECOND_BANK) as usize
    }

    #[inline(always)]
    pub fn changes(self) -> u64 {
        self.0 >> 32
    }
}

#[repr(transparent)]
#[derive(Zeroable)]
pub struct CurrentGeneration(Word);

impl CurrentGeneration {
    const CHANGE: u64 = 1 << 32;

    #[inline(always)]
    pub fn get(&self) -> Generation {
        Generation(self.0.get())
    }

    /// Replaces the flags, and in the same step invalidates all cached verdicts if asked to.
    /// Only the daemon changes flags, but the program may count a change at any time.
    pub fn publish(&self, flags: u32, invalidate_all: bool) {
        let difference = u64::from(flags).wrapping_sub(self.get().flags().into());
        self.0.add(difference.wrapping_add(Self::CHANGE * u64::from(invalidate_all)));
    }

    #[inline(always)]
    pub fn invalidate_all(&self) {
        self.0.add(Self::CHANGE);
    }
}

/// Counts of the changes that concern single networks, by a hash of their /24 or /48.
#[repr(C)]
#[derive(Zeroable)]
pub struct SourceChanges([Word; Group::COUNT]);

/// The networks that share a count of changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group(pub u32);

impl Group {
    pub const COUNT: usize = 512;

    #[inline(always)]
    pub fn of(family: Family, address: Address) -> Self {
        let network = address.high >> (64 - Self::prefix(family));
        // The multiplier fits an instruction's immediate operand.
        Self((network.wrapping_mul(0x4f1b_bcdd) >> 23 ^ network >> 32) as u32 % Self::COUNT as u32)
    }

    /// `None` if the network is wider than a group's.
    #[inline(always)]
    pub fn of_network(family: Family, address: Address, prefix: u8) -> Option<Self> {
        (prefix >= Self::prefix(family)).then(|| Self::of(family, address))
    }

    #[inline(always)]
    fn prefix(family: Family) -> u8 {
        if family == Family::IPV4 { 24 } else { 48 }
    }
}

impl SourceChanges {
    /// Read this before the generation. Then a verdict of the old policy is never cached under the
    /// new count.
    #[inline(always)]
    pub fn of(&self, family: Family, source: Address) -> u64 {
        element(&self.0, Group::of(family, source).0).get()
    }

    /// Call it after the change is in force.
    #[inline(always)]
    pub fn invalidate(&self, group: Group) {
        element(&self.0, group.0).add(1);
    }
}
