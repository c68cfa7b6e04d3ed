//! Which counter series exist, and their labels.

use std::collections::BTreeMap;

use ratelimit_dataplane::kernel::{Outcome, Reason};
use ratelimit_policy::model::{Action, ListedRule};

use super::Snapshot;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series<'a> {
    interface: &'a str,
    /// Empty for packets that reached no rule. No rule has an empty name.
    rule: &'a str,
    outcome: Outcome,
}

#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub packets: u64,
    pub bytes: u64,
}

impl<'a> Series<'a> {
    /// Includes every series that the policy can cause, even at zero, because Prometheus's `rate()`
    /// misses what a series counted before it first appeared.
    pub fn all(snapshot: &'a Snapshot) -> BTreeMap<Self, Sum> {
        let dry_run = snapshot.status.daemon.as_ref().is_some_and(|it| it.dry_run);
        let ruled = snapshot.rules.iter().flat_map(|rule| {
            outcomes(reasons(rule), dry_run || rule.dry_run).map(|it| (rule.name.as_str(), it))
        });
        let unruled = outcomes([Reason::Denied, Reason::Banned], dry_run).map(|it| ("", it));
        let expected = ruled.chain(unruled).flat_map(|(rule, outcome)| {
            let interfaces = snapshot.status.interfaces.iter();
            interfaces.map(move |it| (Self { interface: &it.name, rule, outcome }, Sum::default()))
        });
        let mut all: BTreeMap<_, _> = expected.collect();
        for counter in &snapshot.counters {
            // A removed rule keeps its series. Moving its counts to another would look like traffic.
            let rule = counter.rule_then_or_now().unwrap_or("");
            let series = Self { interface: &counter.interface, rule, outcome: counter.outcome };
            let sum = all.entry(series).or_default();
            sum.packets += counter.packets;
            sum.bytes += counter.bytes;
        }
        all
    }

    /// Whether another series also counts its packets, as dropped.
    pub fn overlaps(self) -> bool {
        matches!(self.outcome, Outcome::WouldDropToo(_))
    }

    pub fn labels(self) -> Vec<(&'static str, &'a str)> {
        let (verdict, reason) = match self.outcome {
            Outcome::Passed => ("passed", None),
            Outcome::Dropped(reason) => ("dropped", Some(reason)),
            Outcome::WouldDrop(reason) | Outcome::WouldDropToo(reason) => {
                ("would_drop", Some(reason))
            }
        };
        let labels = [("interface", self.interface), ("rule", self.rule), ("verdict", verdict)];
        labels.into_iter().chain(reason.map(|reason| ("reason", reason.name()))).collect()
    }
}

fn outcomes(reasons: impl IntoIterator<Item = Reason>, dry: bool) -> impl Iterator<Item = Outcome> {
    let drop = if dry { Outcome::WouldDrop } else { Outcome::Dropped };
    reasons.into_iter().map(drop).chain([Outcome::Passed])
}

/// The reasons for which the rule can drop a packet.
fn reasons(rule: &ListedRule) -> impl Iterator<Item = Reason> + use<> {
    let (limits, own) = (rule.action == Action::Limit, rule.limits.source);
    let possible = [
        (Reason::Rule, rule.action == Action::Drop),
        (Reason::Rate, limits && own.rate.is_some()),
        (Reason::Bandwidth, limits && own.bandwidth.is_some()),
        (Reason::Network, limits && rule.network.is_some()),
        (Reason::Total, limits && rule.limits.total.is_some()),
        (Reason::NewSource, limits && own.is_limiting() && rule.new_sources.is_some()),
    ];
    possible.into_iter().filter_map(|(reason, possible)| possible.then_some(reason))
}
