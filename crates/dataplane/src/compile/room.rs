//! Tells whether one more limit fits the filter, without compiling the policy again.

use std::{collections::hash_map, hash::Hash};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use ipnet::IpNet;
use itertools::Itertools;
use ratelimit_common::policy::{MAX_LIMITS, MAX_METERS, MAX_OVERRIDE_CHAIN, RuleId};
use ratelimit_policy::model::{Action, Inheritance, Limit, Override, Policy, Quota, Rule};

use super::{
    Platform, compile_rule,
    meters::{MeterRole, MeterTable, NoRoom},
};

/// Counts what a policy takes up. A replacement that does not fit changes nothing.
pub struct Room {
    rules: Vec<Rule>,
    meters: MeterUse,
    /// By the rule that they name.
    overrides: HashMap<(Option<String>, Inheritance), OverrideKind>,
    chains: Chains,
}

/// Each of `given` needs meters with each of `inherited`.
struct OverrideKind {
    given: Uses<Limit>,
    inherited: Uses<Limit>,
}

impl Room {
    /// `sources` has those of all overrides that may be added. Fails if `policy` does not fit.
    pub fn of(policy: &Policy, sources: impl Iterator<Item = IpNet>) -> Result<Self> {
        let sources = sources.chain(policy.overrides.iter().map(|it| it.source));
        let lengths = sources.map(|it| it.prefix_len()).collect::<HashSet<_>>();
        let chains =
            Chains { lengths: lengths.into_iter().sorted().collect(), ..Chains::default() };
        let (meters, overrides) = Default::default();
        let mut room = Self { rules: policy.rules.clone(), meters, overrides, chains };
        policy.rules.iter().try_for_each(|rule| room.add_rule(rule))?;
        policy.overrides.chunks(1).try_for_each(|it| room.replace_overrides(&[], it))?;
        Ok(room)
    }

    pub fn replace_rule(&mut self, position: usize, new: Rule) -> Result<(), NoRoom> {
        let old = self.rules[position].clone();
        self.remove_rule(&old);
        self.add_rule(&new).inspect_err(|_| _ = self.add_rule(&old))?;
        self.rules[position] = new;
        Ok(())
    }

    /// All are for one source, and `new` has no fewer than `old`.
    pub fn replace_overrides(&mut self, old: &[Override], new: &[Override]) -> Result<(), NoRoom> {
        let Some(source) = new.first().map(|it| it.source) else { return Ok(()) };
        let more = new.len().saturating_sub(old.len());
        if self.chains.longest_within(source) + more > MAX_OVERRIDE_CHAIN {
            return Err(NoRoom::Chain(source));
        }
        old.iter().for_each(|it| self.remove_override(it));
        for (added, it) in new.iter().enumerate() {
            if let Err(cause) = self.add_override(it) {
                new[..added].iter().for_each(|it| self.remove_override(it));
                old.iter().for_each(|it| _ = self.add_override(it));
                return Err(cause);
            }
        }
        self.chains.add(source, more);
        Ok(())
    }

    fn add_rule(&mut self, rule: &Rule) -> Result<(), NoRoom> {
        let of_overrides = self.overrides.iter().flat_map(|(key, kind)| {
            let new = inherited(rule, key).filter(|it| !kind.inherited.0.contains_key(it));
            new.flat_map(|inherited| kind.given.0.keys().flat_map(move |it| meters(it, &inherited)))
        });
        self.meters.add(own_meters(rule).chain(of_overrides))?;
        for (key, kind) in &mut self.overrides {
            inherited(rule, key).for_each(|it| _ = kind.inherited.add(it));
        }
        Ok(())
    }

    fn remove_rule(&mut self, rule: &Rule) {
        self.meters.remove(own_meters(rule));
        for (key, kind) in &mut self.overrides {
            for gone in inherited(rule, key).filter(|&it| kind.inherited.remove(it)) {
                self.meters.remove(kind.given.0.keys().flat_map(|it| meters(it, &gone)));
            }
        }
    }

    fn add_override(&mut self, it: &Override) -> Result<(), NoRoom> {
        let key = (it.rule.clone(), it.limit.inheritance());
        let kind = self.overrides.entry(key).or_insert_with_key(|key| OverrideKind {
            given: Uses::default(),
            inherited: Uses(
                self.rules
                    .iter()
                    .flat_map(|rule| inherited(rule, key))
                    .counts()
                    .into_iter()
                    .collect(),
            ),
        });
        if !kind.given.0.contains_key(&it.limit) {
            self.meters.add(kind.inherited.0.keys().flat_map(|rule| meters(&it.limit, rule)))?;
        }
        kind.given.add(it.limit);
        Ok(())
    }

    fn remove_override(&mut self, it: &Override) {
        if let Some(kind) = self.overrides.get_mut(&(it.rule.clone(), it.limit.inheritance()))
            && kind.given.remove(it.limit)
        {
            self.meters.remove(kind.inherited.0.keys().flat_map(|rule| meters(&it.limit, rule)));
        }
    }
}

/// The different limits that overrides of one kind inherit from `rule`.
fn inherited(
    rule: &Rule,
    (name, inheritance): &(Option<String>, Inheritance),
) -> impl Iterator<Item = Limit> {
    let applies = rule.action == Action::Limit && name.as_ref().is_none_or(|it| *it == rule.name);
    rule.limits_in_turn().filter(move |_| applies).map(|it| inheritance.of(&it.source)).unique()
}

fn meters(given: &Limit, inherited: &Limit) -> impl Iterator<Item = (Quota, MeterRole)> + use<> {
    let own = given.over(inherited);
    let packets = own.packets().map(|quota| (quota, MeterRole::Packets));
    packets.into_iter().chain(own.bytes().map(|quota| (quota, MeterRole::Bytes)))
}

fn own_meters(rule: &Rule) -> impl Iterator<Item = (Quota, MeterRole)> {
    let mut table = MeterTable::new(Platform::any());
    // One rule cannot fill the table.
    compile_rule(rule, RuleId::NONE, &mut table).ok();
    table.into_keys()
}

#[derive(Default)]
struct MeterUse {
    meters: Uses<(Quota, MeterRole)>,
    quotas: Uses<Quota>,
}

impl MeterUse {
    /// Adds all or none.
    fn add(&mut self, meters: impl Iterator<Item = (Quota, MeterRole)>) -> Result<(), NoRoom> {
        let mut added = Vec::new();
        for meter in meters {
            added.push(meter);
            if self.meters.add(meter) {
                self.quotas.add(meter.0);
            }
            if self.quotas.0.len() > MAX_LIMITS || self.meters.0.len() >= MAX_METERS {
                self.remove(added.into_iter());
                return Err(NoRoom::Limits);
            }
        }
        Ok(())
    }

    fn remove(&mut self, meters: impl Iterator<Item = (Quota, MeterRole)>) {
        for (quota, _) in meters.filter(|&meter| self.meters.remove(meter)) {
            self.quotas.remove(quota);
        }
    }
}

/// How often each value is in use.
struct Uses<T>(HashMap<T, usize>);

impl<T> Default for Uses<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Eq + Hash> Uses<T> {
    /// Returns whether that is the first use.
    fn add(&mut self, value: T) -> bool {
        let count = self.0.entry(value).or_default();
        *count += 1;
        *count == 1
    }

    /// Returns whether that was the last use.
    fn remove(&mut self, value: T) -> bool {
        let hash_map::Entry::Occupied(mut count) = self.0.entry(value) else { return false };
        *count.get_mut() -= 1;
        (*count.get() == 0).then(|| count.remove()).is_some()
    }
}

/// How many overrides cover each address.
#[derive(Default)]
struct Chains {
    /// The prefix lengths that occur, shortest first.
    lengths: Vec<u8>,
    /// A network's own overrides, and the most that smaller networks add for one of its addresses.
    networks: HashMap<IpNet, (usize, usize)>,
}

impl Chains {
    fn longest_within(&self, network: IpNet) -> usize {
        let counts = |it| self.networks.get(&it).copied().unwrap_or_default();
        let (own, within) = counts(network);
        own + within + supernets(&self.lengths, network).map(|it| counts(it).0).sum::<usize>()
    }

    fn add(&mut self, network: IpNet, count: usize) {
        let (own, within) = self.networks.entry(network).or_default();
        *own += count;
        let mut longest = *own + *within;
        for supernet in supernets(&self.lengths, network) {
            let (own, within) = self.networks.entry(supernet).or_default();
            *within = longest.max(*within);
            longest = *own + *within;
        }
    }
}

/// The smallest first.
fn supernets(lengths: &[u8], network: IpNet) -> impl Iterator<Item = IpNet> {
    (lengths.iter().rev().filter(move |&&length| length < network.prefix_len()))
        .filter_map(move |&length| Some(IpNet::new(network.addr(), length).ok()?.trunc()))
}
