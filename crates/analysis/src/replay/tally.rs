//! Counts each source's verdicts. The program's own records are not enough: it evicts them, and
//! keeps none for a new source that it refuses.

use std::net::IpAddr;

use foldhash::HashSet;
use ipnet::IpNet;
use itertools::Itertools;
use ratelimit_api::report::{Ranking, Top};
use ratelimit_dataplane::{
    kernel::{Judgement, Outcome, Reason, SourceRow},
    snapshot,
};
use ratelimit_policy::model::{Action, Policy, Prefixes, Rule};

use super::report::Completeness;
use crate::heaviest::{Heaviest, Weighted};

const MAX_SOURCES: usize = 200_000;

pub struct VerdictCounts<'a> {
    rules: &'a [Rule],
    /// Each override's network, and its rule if it names one.
    overrides: HashSet<(IpNet, Option<&'a str>)>,
    /// The networks in `overrides`.
    overridden: HashSet<IpNet>,
    /// The prefix lengths in `overrides`, longest first.
    lengths: Vec<u8>,
    /// By source and position of the rule.
    sources: Heaviest<(IpNet, Option<u16>), SourceCounts>,
    dropped: u64,
}

#[derive(Default)]
struct SourceCounts {
    passed: u64,
    dropped: u64,
    reason: Option<Reason>,
}

impl Weighted for SourceCounts {
    type Weight = (u64, u64);

    fn weight(&self) -> Self::Weight {
        (self.dropped, self.passed)
    }
}

impl<'a> VerdictCounts<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let overrides = policy.overrides.iter().map(|it| (it.source, it.rule.as_deref())).collect();
        let lengths = policy
            .overrides
            .iter()
            .map(|it| it.source.prefix_len())
            .unique()
            .sorted()
            .rev()
            .collect();
        Self {
            rules: &policy.rules,
            overrides,
            overridden: policy.overrides.iter().map(|it| it.source).collect(),
            lengths,
            sources: Heaviest::new(MAX_SOURCES),
            dropped: 0,
        }
    }

    pub fn add(
        &mut self,
        (address, sender): (IpAddr, IpAddr),
        Judgement { rule, outcome }: Judgement,
    ) {
        let reason = match outcome {
            // As in `top`, a source that is allowed has no row.
            Outcome::Passed if rule.is_none() => return,
            Outcome::Passed => None,
            Outcome::Dropped(why) | Outcome::WouldDrop(why) | Outcome::WouldDropToo(why) => {
                Some(why)
            }
        };
        let source = self.source(address, sender, rule);
        let counts = self.sources.entry((source, rule.map(|position| position as u16)));
        if reason.is_some() {
            (counts.dropped, counts.reason) = (counts.dropped + 1, reason);
            self.dropped += 1;
        } else {
            counts.passed += 1;
        }
    }

    /// The network whose bucket `address` shares.
    fn source(&self, address: IpAddr, sender: IpAddr, rule: Option<usize>) -> IpNet {
        let Some(rule) = rule else { return Prefixes::SOURCE.network(address) };
        let rule = &self.rules[rule];
        let shared = rule.per.network(address);
        let has_override = |&network: &IpNet| {
            rule.action == Action::Limit
                && [None, Some(&*rule.name)]
                    .iter()
                    .any(|&name| self.overrides.contains(&(network, name)))
        };
        let networks = |address| {
            (self.lengths.iter()).filter_map(move |&it| Some(IpNet::new(address, it).ok()?.trunc()))
        };
        // Behind NAT64, an override for the IPv6 address gives that a bucket of its own, unless
        // there is any for the IPv4 one.
        if sender != address
            && networks(sender).any(|it| has_override(&it))
            && !networks(address).any(|it| self.overridden.contains(&it))
        {
            return sender.into();
        }
        networks(address)
            .take_while(|it| it.prefix_len() > shared.prefix_len())
            .find(has_override)
            .unwrap_or(shared)
    }

    pub fn finish(self, count: usize) -> (Top, Completeness) {
        let exact = !self.sources.has_evicted();
        let rows = self.sources.into_entries().into_iter().map(|((source, rule), counts)| {
            let rule = rule.map(|position| self.rules[usize::from(position)].name.as_str().into());
            SourceRow {
                source,
                rule,
                passed: counts.passed,
                dropped: counts.dropped,
                reason: counts.reason,
            }
        });
        let top = snapshot::top(rows, Ranking::Dropped, count);
        let listed: u64 = top.0.iter().map(|row| row.dropped).sum();
        (top, Completeness { sources_exact: exact, unlisted_drops: self.dropped - listed })
    }
}
