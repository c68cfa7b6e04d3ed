//! The policy, in the form that the data plane compiles.

use std::{fmt, net::IpAddr, ops::RangeInclusive, time::Duration};

use ipnet::{IpNet, Ipv6Net};
use serde::{Deserialize, Serialize};

use super::Limit;
use crate::{
    clock::Moment,
    value::{Burst, Rate, Source, Tag},
};

/// The part of the policy that a command can change. It is compiled anew for every change.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// In the order in which they are tried. The last is always `default`, which matches
    /// everything. If it has no limit, it passes every source that has no override.
    pub rules: Vec<Rule>,
    /// The longest prefix applies. Of two that are equally long, the later one does.
    pub overrides: Vec<Override>,
    pub entries: Vec<Entry>,
    pub dry_run: bool,
    pub exempt_own_connections: bool,
    /// Never banned.
    pub gateways: Vec<IpAddr>,
    /// The far ends of the host's tunnels. Their packets are judged by the packet inside.
    pub tunnel_peers: Vec<IpAddr>,
    /// Besides `64:ff9b::/96`.
    pub nat64_prefixes: Vec<Ipv6Net>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// A rule keeps its buckets and counters for as long as it keeps its name.
    pub name: String,
    pub matches: Match,
    pub action: Action,
    pub limits: Limits,
    /// Limits from `set --for` with their expiries, soonest first. Each is in force until it
    /// expires, and `limits` after the last. At most two: the fleet and this host can each set one.
    pub timed: Vec<(Limits, Moment)>,
    pub per: Prefixes,
    pub network: Option<(Prefixes, SharedLimit)>,
    pub ban: Option<BanPolicy>,
    /// `None` is unlimited.
    pub new_sources: Option<Rate>,
    pub dry_run: bool,
}

impl Rule {
    /// The limits in force when the policy was made.
    pub fn limits_now(&self) -> Limits {
        self.timed.first().map_or(self.limits, |(limits, _)| *limits)
    }

    /// The limits in force after the first expiry, if there is one.
    pub fn limits_afterwards(&self) -> Option<Limits> {
        self.limits_in_turn().nth(1)
    }

    /// The limits in force now, and then those that follow.
    pub fn limits_in_turn(&self) -> impl Iterator<Item = Limits> {
        self.timed.iter().map(|(limits, _)| *limits).chain([self.limits])
    }
}

/// What `set --rule` can change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub source: Limit,
    pub total: Option<SharedLimit>,
}

/// A rule's conditions, except those on addresses, which are in [`Lists`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Match {
    pub protocol: Option<Protocol>,
    /// Empty matches all.
    pub ports: Vec<RangeInclusive<u16>>,
    pub source_ports: Vec<RangeInclusive<u16>>,
    pub syn: Option<bool>,
    /// Whether a TCP segment belongs to a connection whose handshake was completed.
    pub established: Option<bool>,
    pub fragment: Option<bool>,
}

impl Match {
    /// Whether it has a condition that only a TCP segment can meet.
    pub fn reads_tcp_state(&self) -> bool {
        self.syn.is_some() || self.established.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// ICMP and ICMPv6.
    Icmp,
    Number(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Limit,
    Pass,
    Drop,
}

/// A prefix length for each address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefixes {
    pub ipv4: u8,
    pub ipv6: u8,
}

impl Prefixes {
    /// What counts as one source unless a rule says otherwise.
    pub const SOURCE: Self = Self { ipv4: 32, ipv6: 64 };

    /// The network that counts as one source with `address`. All link-local neighbours share one
    /// /64, so each of them counts alone.
    pub fn network(self, address: IpAddr) -> IpNet {
        let length = match address {
            IpAddr::V4(_) => self.ipv4,
            IpAddr::V6(address) if address.is_unicast_link_local() => 128,
            IpAddr::V6(_) => self.ipv6,
        };
        IpNet::new(address, length).map_or(address.into(), |network| network.trunc())
    }
}

/// A token bucket of packets that several sources share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedLimit {
    pub rate: Rate,
    pub burst: Option<Burst>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BanPolicy {
    pub after: u64,
    pub within: Duration,
    pub duration: Duration,
    pub fleet: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    pub source: IpNet,
    /// `None` is every limiting rule.
    pub rule: Option<String>,
    pub limit: Limit,
    pub until: Moment,
}

impl Override {
    pub fn applies_in(&self, rule: &Rule) -> bool {
        rule.action == Action::Limit && self.rule.as_ref().is_none_or(|name| *name == rule.name)
    }
}

/// An `allow` or `deny`. Entries may overlap and repeat, and each has its own expiry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub source: IpNet,
    pub access: Access,
    pub until: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Allow,
    Deny,
}

/// The part of the policy that can be large. It changes only when the configuration is loaded.
#[derive(Debug, Default)]
pub struct Lists {
    /// One set for each file or inline list. The kernel's table remembers the position of the
    /// first set that holds an address.
    pub allow: Vec<AddressSet>,
    pub deny: Vec<AddressSet>,
    /// Whether the first of those is the inline list, which applies to replies too.
    pub has_inline_deny: bool,
    /// By position in [`Policy::rules`], for the rules that have `from` or `from_files`.
    pub from: Vec<(usize, AddressSet)>,
    /// Likewise for `to`.
    pub to: Vec<(usize, AddressSet)>,
}

/// First and last addresses of ranges that are sorted and neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressSet {
    pub ipv4: Vec<(u32, u32)>,
    pub ipv6: Vec<(u128, u128)>,
}

/// The most limits, allows and denies that commands can set, all together.
pub const MAX_ENTRIES: usize = 100_000;

/// Identifies an `allow` or `deny`. Two with different tags are separate entries.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryKey {
    pub source: Source,
    pub access: Access,
    pub tag: Option<Tag>,
}

impl fmt::Display for EntryKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.access, self.source)?;
        self.tag.as_ref().map_or(Ok(()), |tag| write!(f, " (tag {tag})"))
    }
}
