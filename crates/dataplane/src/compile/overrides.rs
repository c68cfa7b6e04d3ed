//! Works out what an override comes to in each rule that it applies to.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use ratelimit_common::policy::{MAX_OVERRIDE_CHAIN, MeterId, OverrideMeters, OverrideNode, PHASES};
use ratelimit_policy::model::{Limit, Override, Policy};

use super::meters::{MeterTable, Role, phases};

/// The overrides that cover some addresses, the longest prefix first.
#[derive(Clone, Copy, Default)]
pub struct Chain {
    pub first: u32,
    len: usize,
}

pub struct OverrideWriter<'a> {
    policy: &'a Policy,
    meters: &'a mut MeterTable,
    /// Many sources get the same limit.
    resolved: HashMap<(Limit, Option<&'a str>), OverrideMeters>,
    /// By rule: that of the slowest override in it.
    pub longest_refill_times: Vec<u64>,
}

impl<'a> OverrideWriter<'a> {
    pub fn new(policy: &'a Policy, meters: &'a mut MeterTable) -> Self {
        let longest_refill_times = vec![0; policy.rules.len()];
        Self { policy, meters, resolved: HashMap::default(), longest_refill_times }
    }

    /// Puts `it` in front of the chain `beneath`.
    pub fn write(
        &mut self,
        it: &'a Override,
        beneath: Chain,
        words: &mut Vec<u64>,
    ) -> Result<Chain> {
        ensure!(
            beneath.len < MAX_OVERRIDE_CHAIN,
            "more than {MAX_OVERRIDE_CHAIN} overrides bear on {}; remove some",
            it.source
        );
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

    /// Covers the rules from the first to the last that it applies in. Any in between that it does
    /// not apply in have no limits, and never look for an override.
    fn resolve(&mut self, it: &Override, words: &mut Vec<u64>) -> Result<OverrideMeters> {
        let rules = &self.policy.rules;
        let first = rules.iter().position(|rule| it.applies_in(rule)).unwrap_or(0);
        let end = rules.iter().rposition(|rule| it.applies_in(rule)).map_or(0, |last| last + 1);
        let at = words.len() as u32;
        for (rule, longest) in rules[first..end].iter().zip(&mut self.longest_refill_times[first..])
        {
            let mut ids = [[MeterId::NONE; 2]; PHASES];
            for (ids, limits) in ids.iter_mut().zip(phases(rule)).filter(|_| it.applies_in(rule)) {
                let own = it.limit.inheriting(&limits.source);
                *ids = [
                    self.meters.id(own.packets(), Role::Packets)?,
                    self.meters.id(own.bytes(), Role::Bytes)?,
                ];
            }
            *longest = self.meters.longest_refill_time(ids.into_iter().flatten()).max(*longest);
            words.extend(OverrideMeters::words(ids));
        }
        Ok(OverrideMeters { at, first_rule: first as u16, rules: (end - first) as u16 })
    }
}
