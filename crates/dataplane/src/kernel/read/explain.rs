//! What the policy in force says about one address, read from the maps that the program reads.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use ratelimit_common::{
    address::{Address, Family},
    meter::{Algorithm, Bucket, FixedWindow, Meter, SlidingWindow},
    outcome::Reason,
    policy::{Action, Bank, EntryClass, ListClass, OverrideNode, RuleId, RuleSet, Terms},
    shared::Word,
    state::{Buckets, Kind, SourceKey, Tier},
};
use ratelimit_policy::{clock, clock::Moment, model::Access};

use super::{Ban, network, sources::Sent};
use crate::kernel::{Filter, mapped::Mapped, publish::InForce};

#[derive(Clone, Debug)]
pub struct Explanation {
    /// What `allow` and `deny` come to, from any input.
    pub access: Option<Access>,
    /// The position of the first set in `Lists::allow` that holds the address.
    pub allowed_by: Option<usize>,
    pub denied_by: Option<usize>,
    pub ban: Option<Ban>,
    /// Drops as a denied or banned source, and the reason for the last.
    pub dropped_whole: (u64, Option<Reason>),
    /// In order of decision.
    pub rules: Vec<RuleView>,
}

#[derive(Clone, Debug)]
pub struct RuleView {
    pub rule: String,
    /// Whether the rule's `from`, if it has one, holds the address.
    pub from_matches: bool,
    /// The addresses that share its bucket.
    pub source: IpNet,
    pub packets: Option<Tokens>,
    pub bytes: Option<Tokens>,
    pub passed: u64,
    pub dropped: u64,
    pub reason: Option<Reason>,
    pub on_probation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tokens {
    pub left: u64,
    pub of: u64,
}

/// An address's row in the two tables of sources.
#[derive(Default)]
pub(in crate::kernel) struct Listing {
    entries: EntryClass,
    lists: ListClass,
    pub from: RuleSet,
}

impl Listing {
    pub(in crate::kernel) fn of(address: IpAddr, bank: &Bank, tables: &InForce) -> Result<Self> {
        let (family, address, mut listing) = (Family::of(address), address.into(), Self::default());
        let words: &[u64] = &Mapped::new(&tables.entries)?;
        if let at @ 1.. = bank.entries.of(family).find(words, address) {
            listing.entries = EntryClass::read(words, at);
        }
        let words: &[u64] = &Mapped::new(&tables.lists.words)?;
        if let at @ 1.. = bank.listed.of(family).find(words, address) {
            (listing.lists, listing.from) =
                (ListClass::read(words, at), ListClass::read_rules(words, at));
        }
        Ok(listing)
    }

    pub(in crate::kernel) fn access(&self, now: Moment) -> Option<Access> {
        if now < self.entries.allowed_until || self.lists.allowed_by != 0 {
            Some(Access::Allow)
        } else {
            (now < self.entries.denied_until || self.lists.denied_by != 0).then_some(Access::Deny)
        }
    }
}

impl Filter {
    pub fn explain(&self, ip: IpAddr) -> Result<Explanation> {
        let in_force = self.in_force.as_ref().context("no policy is in force")?;
        let (bank, now) = (self.bank(), clock::now());
        let (family, address) = (Family::of(ip), Address::from(ip));
        let listing = Listing::of(ip, bank, in_force)?;
        let words: &[u64] = &Mapped::new(&in_force.entries)?;
        let unrecorded = self.reader().unrecorded(|key| network(key).contains(&ip))?;

        let mut rules = Vec::new();
        for (position, rule) in bank.rules.iter().enumerate() {
            let Some(name) = in_force.names.of(rule.id) else { continue };
            let mut terms = Terms::of_rule(rule, family, address, now);
            if let at @ 1.. =
                OverrideNode::find(words, listing.entries.overrides, position as u32, now)
            {
                terms.override_with(words, at);
            }
            let key = SourceKey::new(rule.id, family, address, terms.prefix);
            let (record, tier) = match self.maps.sources.get(&key)? {
                None => (self.maps.probation.get(&key)?, Tier::Probation),
                record => (record, Tier::Established),
            };
            let mut sent = record.as_ref().map_or(Sent::NOTHING, Sent::from);
            sent.add(unrecorded.get(&key).copied().unwrap_or(Sent::NOTHING));

            let meters = [terms.meters.packets, terms.meters.bytes].map(|id| bank.meter(id));
            let buckets = (record.as_ref().map(|record| &record.buckets))
                .filter(|it| it.version.get() == Buckets::version_of(meters[0], meters[1]));
            let tokens = |meter: &Meter, word: Option<&Word>, kind| {
                let limits = rule.action == Action::LIMIT && meter.is_set();
                limits.then(|| self.tokens(meter, word, key.of_kind(kind), tier)).transpose()
            };
            rules.push(RuleView {
                rule: name.to_string(),
                from_matches: bank.without_from.contains(position)
                    || listing.from.contains(position),
                source: network(&key),
                packets: tokens(meters[0], buckets.map(|it| &it.first), Kind::PacketCells)?,
                bytes: tokens(meters[1], buckets.map(|it| &it.second), Kind::ByteCells)?,
                passed: sent.passed(),
                dropped: sent.dropped,
                reason: sent.last_drop.reason(),
                on_probation: record.is_some() && tier == Tier::Probation,
            });
        }

        let mut whole = Sent::NOTHING;
        unrecorded
            .iter()
            .filter(|(key, _)| key.rule() == RuleId::NONE)
            .for_each(|(_, it)| whole.add(*it));
        let position = |number: u32| (number as usize).checked_sub(1);
        Ok(Explanation {
            access: listing.access(now),
            allowed_by: position(listing.lists.allowed_by),
            denied_by: position(listing.lists.denied_by),
            ban: self.bans_where(|banned| banned.contains(&ip))?.pop().map(|(_, ban)| ban),
            dropped_whole: (whole.dropped, whole.last_drop.reason()),
            rules,
        })
    }

    fn tokens(
        &self,
        meter: &Meter,
        word: Option<&Word>,
        cells: SourceKey,
        tier: Tier,
    ) -> Result<Tokens> {
        let now = clock::now();
        let left = match (meter.algorithm, &self.cells) {
            (Algorithm::SLIDING_WINDOW, Some(tables)) => tables[tier as usize]
                .get(&cells)?
                .map(|cells| SlidingWindow(meter).tokens(&cells, now)),
            (Algorithm::FIXED_WINDOW, _) => word.map(|word| FixedWindow(meter).tokens(word, now)),
            _ => word.map(|word| Bucket(meter).tokens(word, now)),
        };
        Ok(Tokens { left: left.unwrap_or(meter.burst()), of: meter.burst() })
    }
}
