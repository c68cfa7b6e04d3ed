//! Merges all allow, deny and `from` lists into one table, so that a packet is looked up once.

use std::collections::BTreeSet;

use foldhash::HashMap;
use itertools::{Either, Itertools};
use ratelimit_common::{
    address::Family,
    policy::{AddressTable, Bank, ListClass, RuleSet},
};
use ratelimit_policy::model::{AddressSet, Lists};

use super::table::TableBuilder;

pub struct ListTables {
    pub words: Vec<u64>,
    pub layout: ListLayout,
}

/// What a bank needs to find its way in the words.
#[derive(Clone, Copy)]
pub struct ListLayout {
    listed: AddressTable,
    destinations: AddressTable,
    without_from: RuleSet,
    without_to: RuleSet,
    has_inline_deny: bool,
    pub(super) splits_ipv6_networks: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SetRole {
    Allow(u32),
    Deny(u32),
    Rule(usize),
}

impl ListTables {
    pub fn compile(lists: &Lists) -> Self {
        fn by_rule(sets: &[(usize, AddressSet)]) -> impl Iterator<Item = (SetRole, &AddressSet)> {
            sets.iter().map(|(position, set)| (SetRole::Rule(*position), set))
        }
        let sources = ((1..).map(SetRole::Allow).zip(&lists.allow))
            .chain((1..).map(SetRole::Deny).zip(&lists.deny))
            .chain(by_rule(&lists.from));
        let mut words = vec![0];
        let (listed, splits_ipv6_networks) = merge(&sources.collect_vec(), &mut words);
        let (destinations, _) = merge(&by_rule(&lists.to).collect_vec(), &mut words);
        let without = |sets: &[(usize, AddressSet)]| {
            let with: RuleSet = sets.iter().map(|(position, _)| *position).collect();
            RuleSet(with.0.map(|word| !word))
        };
        let (without_from, without_to) = (without(&lists.from), without(&lists.to));
        let layout = ListLayout {
            listed,
            destinations,
            without_from,
            without_to,
            has_inline_deny: lists.has_inline_deny,
            splits_ipv6_networks,
        };
        Self { words, layout }
    }
}

impl ListLayout {
    pub(super) fn write_to(&self, bank: &mut Bank) {
        (bank.listed, bank.destinations) = (self.listed, self.destinations);
        (bank.without_from, bank.without_to) = (self.without_from, self.without_to);
        bank.first_deny_file = 1 + u64::from(self.has_inline_deny);
    }

    pub(super) fn matches_destinations(&self) -> bool {
        self.without_to != RuleSet::ALL
    }
}

/// Also tells whether the table splits an IPv6 /64.
fn merge(sets: &[(SetRole, &AddressSet)], words: &mut Vec<u64>) -> (AddressTable, bool) {
    let mut classes = HashMap::default();
    classes.insert(Default::default(), 0);
    let mut splits = false;
    let tables = [Family::IPV4, Family::IPV6].map(|family| {
        let mut table = TableBuilder::new(family);
        let (mut lists, mut rules) = (BTreeSet::new(), RuleSet::default());
        let all_edges =
            sets.iter().map(|&(role, set)| edges(set, family).map(move |at| (at, role)));
        for (address, role) in all_edges.kmerge() {
            match role {
                SetRole::Rule(position) => rules.toggle(position),
                list => _ = lists.remove(&list) || lists.insert(list),
            }
            let class = (first_lists(&lists), rules);
            let at = *classes.entry(class).or_insert_with(|| {
                let at = words.len() as u32;
                words.extend(class.0.to_words(rules));
                at
            });
            table.set_from(address, at);
        }
        splits |= table.splits_ipv6_networks();
        table.finish(words)
    });
    (AddressTable(tables), splits)
}

fn first_lists(lists: &BTreeSet<SetRole>) -> ListClass {
    let mut class = ListClass::default();
    for role in lists.iter().rev() {
        match *role {
            SetRole::Allow(number) => class.allowed_by = number,
            SetRole::Deny(number) => class.denied_by = number,
            SetRole::Rule(_) => {}
        }
    }
    class
}

/// The addresses at which the set starts or stops holding them.
fn edges(set: &AddressSet, family: Family) -> impl Iterator<Item = u128> {
    let ranges = if family == Family::IPV4 {
        let widen = |address| u128::from(address) << 96;
        Either::Left(
            set.ipv4
                .iter()
                .map(move |&(first, last)| (widen(first), widen(last) | u128::MAX >> 32)),
        )
    } else {
        Either::Right(set.ipv6.iter().copied())
    };
    ranges.flat_map(|(first, last)| [Some(first), last.checked_add(1)]).flatten()
}
