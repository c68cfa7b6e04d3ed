//! Works out what an override comes to in each rule that it applies to.

use std::{hash::Hash, ops::Range};

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use ratelimit_common::policy::{MAX_OVERRIDE_CHAIN, MeterId, OverrideMeters, OverrideNode, PHASES};
use ratelimit_policy::model::{Action, Inheritance, Limit, Override, Policy};

use super::meters::{MeterRole, MeterTable, NoRoom, phases};

/// The overrides that cover some addresses, the longest prefix first.
#[derive(Clone, Copy, Default)]
pub struct Chain {
    pub first: u32,
    len: usize,
}

/// Rules in which every override comes to the same, and which so share their place in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RuleClass<'a> {
    limits: [Limit; PHASES],
    /// Set if an override names the rule, which is then alone in its class.
    name: Option<&'a str>,
}

/// What the overrides of one kind inherit from the rules that they apply in.
struct Inherited {
    classes: Range<usize>,
    distinct: Vec<Limit>,
    /// By class and phase: positions in `distinct`.
    positions: Vec<[usize; PHASES]>,
    /// By position in `distinct`: that of the slowest override.
    longest_refill_times: Vec<u64>,
}

pub struct OverrideWriter<'a> {
    meters: &'a mut MeterTable,
    classes: Vec<RuleClass<'a>>,
    /// By rule. One that does not limit has none.
    class_of: Vec<Option<usize>>,
    inherited: HashMap<(Inheritance, Option<&'a str>), Inherited>,
    /// Many sources get the same limit.
    resolved: HashMap<(Limit, Option<&'a str>), OverrideMeters>,
}

impl<'a> OverrideWriter<'a> {
    pub fn new(policy: &'a Policy, meters: &'a mut MeterTable) -> Self {
        let named: HashSet<_> =
            policy.overrides.iter().filter_map(|it| it.rule.as_deref()).collect();
        let mut classes = Distinct::new();
        let class_of = policy.rules.iter().map(|rule| {
            let limits = phases(rule).map(|limits| limits.source);
            let name = named.get(&*rule.name).copied();
            (rule.action == Action::Limit).then(|| classes.position(RuleClass { limits, name }))
        });
        let (class_of, (inherited, resolved)) = (class_of.collect(), Default::default());
        Self { meters, classes: classes.values, class_of, inherited, resolved }
    }

    /// By rule: the index under which the program finds it in an override, and the refill time of
    /// its slowest override.
    pub fn finish(self) -> impl Iterator<Item = (u16, u64)> + use<> {
        let mut longest = vec![0; self.classes.len()];
        for it in self.inherited.values() {
            for (longest, positions) in longest[it.classes.clone()].iter_mut().zip(&it.positions) {
                let times = positions.iter().map(|&at| it.longest_refill_times[at]);
                *longest = times.fold(*longest, u64::max);
            }
        }
        (self.class_of.into_iter())
            .map(move |class| class.map_or((u16::MAX, 0), |it| (it as u16, longest[it])))
    }

    /// Puts `it` in front of the chain `beneath`.
    pub fn write(
        &mut self,
        it: &'a Override,
        beneath: Chain,
        words: &mut Vec<u64>,
    ) -> Result<Chain> {
        ensure!(beneath.len < MAX_OVERRIDE_CHAIN, NoRoom::Chain(it.source));
        let key = (it.limit, it.rule.as_deref());
        let meters = match self.resolved.get(&key) {
            Some(&meters) => meters,
            None => self.resolve(it, words)?,
        };
        self.resolved.insert(key, meters);
        let (first, prefix) = (words.len() as u32, it.source.prefix_len());
        words.extend(
            OverrideNode { next: beneath.first, until: it.until, prefix, meters }.to_words(),
        );
        Ok(Chain { first, len: beneath.len + 1 })
    }

    fn resolve(&mut self, it: &'a Override, words: &mut Vec<u64>) -> Result<OverrideMeters> {
        let (inheritance, rule) = (it.limit.inheritance(), it.rule.as_deref());
        let inherited = (self.inherited.entry((inheritance, rule)))
            .or_insert_with(|| Inherited::new(&self.classes, inheritance, rule));
        let mut ids: Vec<[MeterId; 2]> = Vec::with_capacity(inherited.distinct.len());
        for (limit, longest) in inherited.distinct.iter().zip(&mut inherited.longest_refill_times) {
            let own = it.limit.over(limit);
            let pair = [
                self.meters.id(own.packets(), MeterRole::Packets)?,
                self.meters.id(own.bytes(), MeterRole::Bytes)?,
            ];
            *longest = self.meters.longest_refill_time(pair).max(*longest);
            ids.push(pair);
        }
        let at = words.len() as u32;
        for same in inherited.positions.chunk_by(|a, b| a == b) {
            let class = OverrideMeters::words(same[0].map(|position| ids[position]));
            words.extend_from_slice(&class.repeat(same.len()));
        }
        let Range { start, end } = inherited.classes;
        Ok(OverrideMeters { at, first_rule: start as u16, rules: (end - start) as u16 })
    }
}

impl Inherited {
    fn new(all: &[RuleClass], inheritance: Inheritance, rule: Option<&str>) -> Self {
        let classes = match rule {
            Some(_) => all.iter().position(|it| it.name == rule).map_or(0..0, |at| at..at + 1),
            None => 0..all.len(),
        };
        let mut distinct = Distinct::new();
        let positions = (all[classes.clone()].iter())
            .map(|class| class.limits.map(|limit| distinct.position(inheritance.of(&limit))))
            .collect();
        let longest_refill_times = vec![0; distinct.values.len()];
        Self { classes, distinct: distinct.values, positions, longest_refill_times }
    }
}

/// Numbers values in the order in which they first occur.
struct Distinct<T> {
    values: Vec<T>,
    positions: HashMap<T, usize>,
}

impl<T: Copy + Eq + Hash> Distinct<T> {
    fn new() -> Self {
        Self { values: Vec::new(), positions: HashMap::default() }
    }

    fn position(&mut self, value: T) -> usize {
        *self.positions.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() - 1
        })
    }
}
