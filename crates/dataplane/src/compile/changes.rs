//! Finds the sources that a change of policy concerns, so that the others keep their cached verdicts.

use std::{hash::BuildHasher, net::IpAddr};

use ipnet::IpNet;
use ratelimit_common::{
    address::{Family, Nat64Prefix},
    policy::Group,
};
use ratelimit_policy::model::Policy;

pub struct Digest {
    /// The policy without its entries and overrides.
    rest: Policy,
    /// Hashes of those that lie within each group.
    groups: Vec<u64>,
    /// A hash of all others.
    wide: u64,
}

impl Digest {
    pub fn of(policy: &Policy) -> Self {
        let Policy {
            rules,
            dry_run,
            exempt_own_connections,
            gateways,
            tunnel_peers,
            nat64_prefixes,
            ..
        } = policy;
        let rest = Policy {
            rules: rules.clone(),
            overrides: Vec::new(),
            entries: Vec::new(),
            dry_run: *dry_run,
            exempt_own_connections: *exempt_own_connections,
            gateways: gateways.clone(),
            tunnel_peers: tunnel_peers.clone(),
            nat64_prefixes: nat64_prefixes.clone(),
        };
        let mut digest = Self { rest, groups: vec![0; Group::COUNT], wide: 0 };
        for entry in &policy.entries {
            digest.add(entry.source, (entry.access, entry.until));
        }
        for it in &policy.overrides {
            digest.add(it.source, (&it.rule, it.limit, it.until));
        }
        digest
    }

    /// The groups that differ, or `None` if any source may be concerned.
    pub fn changes_since(&self, earlier: &Self) -> Option<Vec<Group>> {
        let pairs = (0..).map(Group).zip(self.groups.iter().zip(&earlier.groups));
        (self.rest == earlier.rest && self.wide == earlier.wide).then(|| {
            pairs.filter(|(_, (now, before))| now != before).map(|(group, _)| group).collect()
        })
    }

    fn add(&mut self, network: IpNet, item: impl std::hash::Hash) {
        let hash = match self.group(network) {
            Some(group) => &mut self.groups[group.0 as usize],
            None => &mut self.wide,
        };
        *hash = SEED.hash_one((*hash, network, item));
    }

    /// Packets from a NAT64 prefix are in the group of their IPv4 address.
    fn group(&self, network: IpNet) -> Option<Group> {
        let well_known = IpAddr::V6(Nat64Prefix::WELL_KNOWN.network().to_bits().into());
        let mut nat64 = self
            .rest
            .nat64_prefixes
            .iter()
            .map(|&prefix| prefix.into())
            .chain([IpNet::new_assert(well_known, 96)]);
        if nat64.any(|prefix: IpNet| prefix.contains(&network) || network.contains(&prefix)) {
            return None;
        }
        Group::of_network(Family::of(network.addr()), network.addr().into(), network.prefix_len())
    }
}

static SEED: std::sync::LazyLock<foldhash::quality::RandomState> =
    std::sync::LazyLock::new(Default::default);
