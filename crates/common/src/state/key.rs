//! What a bucket or a ban belongs to.

use bytemuck::{Pod, Zeroable};

use crate::{
    address::{Address, Family},
    hash::mix,
    policy::{EffectiveLimit, RuleId},
};

/// A source within one rule. Pinned bans have this format, so it cannot change.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct SourceKey {
    pub(super) address: [u32; 4],
    /// From the top: rule (20 bits), kind (3), family (1) and prefix length (8).
    pub(super) scope: u32,
}

/// A keyed hash of a [`SourceKey`], and the key of the hash maps of records. The kernel finds a key
/// of eight bytes about twice as fast as one of twenty.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RecordId(pub u64);

impl SourceKey {
    const KIND: u32 = 7 << 9;
    const NETWORK: u32 = 1 << 9;

    #[inline(always)]
    pub fn new(rule: RuleId, family: Family, address: Address, prefix: u8) -> Self {
        let Address { high, low } = address.network(prefix);
        Self {
            address: [high as u32, (high >> 32) as u32, low as u32, (low >> 32) as u32],
            scope: rule.0 << 12 | (family.index() as u32) << 8 | u32::from(prefix),
        }
    }

    /// Of the record that a source is charged to. `sender` is the address in the IP header.
    #[inline(always)]
    pub fn under(
        limit: &EffectiveLimit,
        rule: RuleId,
        (family, source): (Family, Address),
        sender: Address,
    ) -> Self {
        // The same IPv4 address can also arrive directly, under another limit. A record that
        // switched between the two would start full each time.
        let (family, address, prefix) = if limit.is_translated {
            (Family::IPV6, sender, 128)
        } else {
            (family, source, limit.prefix)
        };
        Self::new(rule, family, address, prefix)
    }

    /// The key of a rule's `network` limit, apart from that of a source with the same prefix.
    #[inline(always)]
    pub fn for_network_limit(self) -> Self {
        Self { scope: self.scope & !Self::KIND | Self::NETWORK, ..self }
    }

    pub fn is_source(&self) -> bool {
        self.scope & Self::KIND == 0
    }

    #[inline(always)]
    pub fn without_rule(self) -> Self {
        Self { scope: self.scope & 0xfff, ..self }
    }

    #[inline(always)]
    pub fn rule(&self) -> RuleId {
        RuleId(self.scope >> 12)
    }

    #[inline(always)]
    pub fn family(&self) -> Family {
        Family::from_bit(self.scope >> 8)
    }

    #[inline(always)]
    pub fn prefix(&self) -> u8 {
        self.scope as u8
    }

    #[inline(always)]
    pub fn address(&self) -> Address {
        let half = |at: usize| u64::from(self.address[at + 1]) << 32 | u64::from(self.address[at]);
        Address { high: half(0), low: half(2) }
    }

    #[inline(always)]
    pub fn id(&self, seed: u64) -> RecordId {
        let hash = mix(self.address().hash_after(seed) ^ u64::from(self.scope));
        RecordId(hash ^ hash >> 32)
    }

    /// The same as `==`, for which the compiler would call `memcmp`.
    #[inline(always)]
    pub fn equals(&self, other: &Self) -> bool {
        self.scope == other.scope && self.address() == other.address()
    }
}
