//! Checks overrides against the rules, in a time that does not grow with the number of rules.

use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;

use super::{Action, Limit, Override, Rule};
use crate::value::{Algorithm, Rate};

/// The rules' limits, from which an override inherits the values that it does not give.
pub struct OverrideCheck<'a> {
    by_rule: HashMap<&'a str, Vec<Limit>>,
    all: Vec<Limit>,
    /// The lowest rates and the largest bursts of `all`.
    slowest: Limit,
    /// One of `all` for each combination of having a rate, having a bandwidth, and algorithm.
    kinds: Vec<Limit>,
}

impl<'a> OverrideCheck<'a> {
    pub fn new(rules: impl IntoIterator<Item = &'a Rule>) -> Self {
        let (mut by_rule, mut all) = (HashMap::new(), Vec::new());
        for rule in rules.into_iter().filter(|rule| rule.action == Action::Limit) {
            let limits = rule.limits_in_turn().map(|limits| limits.source).collect_vec();
            all.extend(&limits);
            by_rule.insert(&*rule.name, limits);
        }
        let packets_in =
            |rate: &Rate, other: &Rate| u128::from(rate.count.get()) * other.period.as_nanos();
        let limits = || all.iter().copied::<Limit>();
        let slowest = Limit {
            rate: limits()
                .filter_map(|it| it.rate)
                .min_by(|a, b| packets_in(a, b).cmp(&packets_in(b, a))),
            burst: limits().filter_map(|it| it.burst).max_by_key(|it| it.0),
            bandwidth: limits().filter_map(|it| it.bandwidth).min_by_key(|it| it.0),
            bandwidth_burst: limits().filter_map(|it| it.bandwidth_burst).max_by_key(|it| it.0),
            algorithm: None,
        };
        let kinds = limits()
            .unique_by(|it| (it.rate.is_some(), it.bandwidth.is_some(), it.algorithm))
            .collect();
        Self { by_rule, all, slowest, kinds }
    }

    pub fn has_limiting_rule(&self, name: &str) -> bool {
        self.by_rule.contains_key(name)
    }

    /// Refuses an override that the data plane cannot enforce in one of its rules.
    pub fn check_bounds(&self, entry: &Override) -> Result<()> {
        let as_bucket = Limit { algorithm: Some(Algorithm::TokenBucket), ..entry.limit };
        if as_bucket.inheriting(&self.slowest).check_bounds().is_ok() {
            return Ok(());
        }
        self.results(entry, &self.all).iter().try_for_each(Limit::check_bounds)
    }

    /// Also refuses an override that has no effect in any of its rules.
    pub fn validate(&self, entry: &Override) -> Result<()> {
        self.check_bounds(entry)?;
        entry.limit.validate_among(&self.results(entry, &self.kinds))
    }

    /// What `entry` comes to in the rule that it names, or else in each of `every_rule`.
    fn results(&self, entry: &Override, every_rule: &[Limit]) -> Vec<Limit> {
        let inherited = match &entry.rule {
            Some(name) => self.by_rule.get(&**name).map_or(&[][..], Vec::as_slice),
            None => every_rule,
        };
        inherited.iter().map(|limit| entry.limit.inheriting(limit)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*, sample::select};
    use ratelimit_testing::{parsed, seeded};

    use super::*;
    use crate::{clock::Moment, testing::config};

    fn limit() -> impl Strategy<Value = Limit> {
        let one_of = |words: &'static [&'static str]| option::of(select(words));
        let values = (
            one_of(&["1/day", "1/hour", "1000/s"]),
            one_of(&["1", "20000", "1000000"]),
            one_of(&["8bit/s", "1Mbit/s"]),
            one_of(&["1KB", "10GB"]),
            one_of(&["token-bucket", "leaky-bucket", "fixed-window"]),
        );
        values.prop_map(|(rate, burst, bandwidth, bandwidth_burst, algorithm)| Limit {
            rate: rate.map(parsed),
            burst: burst.map(parsed),
            bandwidth: bandwidth.map(parsed),
            bandwidth_burst: bandwidth_burst.map(parsed),
            algorithm: algorithm.map(parsed),
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_refuses_what_a_check_in_every_rule_refuses(
            limits in prop::collection::vec(limit(), 1..8),
            limit in limit(),
        ) {
            let mut rules = vec![config("").rules.remove(0).rule; limits.len()];
            rules.iter_mut().zip(&limits).for_each(|(rule, limit)| rule.limits.source = *limit);
            let (source, until) = (parsed("192.0.2.1/32"), Moment::NEVER);
            let entry = Override { source, rule: None, limit, until };
            let results = limits.iter().map(|rule| limit.inheriting(rule)).collect_vec();
            let check = OverrideCheck::new(&rules);
            let in_bounds = results.iter().all(|it| it.check_bounds().is_ok());
            prop_assert_eq!(check.check_bounds(&entry).is_ok(), in_bounds);
            prop_assert_eq!(check.validate(&entry).is_ok(), limit.validate_among(&results).is_ok());
        }
    }
}
