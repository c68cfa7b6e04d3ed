//! How fast each source is sending, from two scans of the table.

use std::{
    cmp::Reverse,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Instant,
};

use foldhash::HashMap;
use ipnet::IpNet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Ranking, TopRow};
use crate::kernel::{Reason, SourceRow};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    #[default]
    Source,
    /// By /24 and /48, across all rules.
    Network,
}

/// Which of the heaviest sources to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub by: Ranking,
    pub grouping: Grouping,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActiveRow {
    /// A network has the rule and the reason of its heaviest source.
    #[serde(flatten)]
    pub totals: TopRow,
    /// `None` until there are two scans.
    pub rates: Option<Rates>,
    pub sources: usize,
}

/// In packets a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub dropped: f32,
    pub passed: f32,
}

/// One scan of the table.
pub struct Activity {
    pub taken: Instant,
    has_rates: bool,
    /// Each scan takes over its predecessor's numbers, so that their keys compare.
    rules: HashMap<Option<Arc<str>>, u32>,
    /// By key, which keeps each network together.
    entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
struct Entry {
    /// A plain number sorts much faster than an `IpNet`. IPv4 is mapped into IPv6.
    address: u128,
    prefix: u8,
    ipv4: bool,
    rule: u32,
    reason: Option<Reason>,
    dropped: u64,
    passed: u64,
    rates: Rates,
}

impl Activity {
    /// More rows than any terminal has.
    const SHOWN: usize = 200;

    pub fn new(
        rows: impl Iterator<Item = SourceRow>,
        taken: Instant,
        earlier: Option<&Self>,
    ) -> Self {
        let mut rules = earlier.map(|it| it.rules.clone()).unwrap_or_default();
        let entry = |SourceRow { source, rule, passed, dropped, reason }: SourceRow| {
            let next = rules.len() as u32;
            let rule = *rules.entry(rule).or_insert(next);
            let (address, ipv4) = match source.addr() {
                IpAddr::V4(address) => (address.to_ipv6_mapped().to_bits(), true),
                IpAddr::V6(address) => (address.to_bits(), false),
            };
            let (prefix, rates) = (source.prefix_len(), Rates::default());
            Entry { address, prefix, ipv4, rule, reason, dropped, passed, rates }
        };
        let mut entries = Vec::with_capacity(rows.size_hint().1.unwrap_or(0));
        entries.extend(rows.map(entry));
        entries.sort_unstable_by_key(Entry::key);
        // A source that leaves probation during the scan is in both tables.
        entries.dedup_by_key(|entry| entry.key());
        if let Some(earlier) = earlier {
            let seconds = (taken - earlier.taken).as_secs_f32();
            let mut before = earlier.entries.iter().peekable();
            for entry in &mut entries {
                while before.next_if(|it| it.key() < entry.key()).is_some() {}
                let (dropped, passed) = (before.peek().filter(|it| it.key() == entry.key()))
                    .map_or((0, 0), |it| (it.dropped, it.passed));
                entry.rates = Rates {
                    dropped: entry.dropped.saturating_sub(dropped) as f32 / seconds,
                    passed: entry.passed.saturating_sub(passed) as f32 / seconds,
                };
            }
        }
        Self { taken, has_rates: earlier.is_some(), rules, entries }
    }

    /// By rate, and the quiet ones by their totals.
    pub fn heaviest(&self, Selection { by, grouping }: Selection) -> Vec<ActiveRow> {
        let together = |one: &Entry, other: &Entry| {
            grouping == Grouping::Network && one.network() == other.network()
        };
        let groups = self.entries.chunk_by(together).filter_map(|group| {
            let mut sum = *group.iter().max_by_key(|entry| entry.weight(by))?;
            if grouping == Grouping::Network {
                (sum.address, sum.prefix) = sum.network();
                (sum.dropped, sum.passed, sum.rates) = (0, 0, Rates::default());
                group.iter().for_each(|entry| sum.add(entry));
            }
            Some((sum, group))
        });
        let rank = |(sum, _): &(Entry, _)| (Reverse(sum.weight(by)), sum.key());
        let rows = groups.k_smallest_by_key(Self::SHOWN, rank).map(|(sum, group)| {
            let (source, Entry { rule, reason, dropped, passed, rates, .. }) = (sum.source(), sum);
            let rule = self.rules.iter().find(|it| *it.1 == rule).and_then(|it| it.0.clone());
            ActiveRow {
                totals: SourceRow { source, rule, passed, dropped, reason }.into(),
                rates: self.has_rates.then_some(rates),
                sources: group.iter().map(Entry::source).dedup().count(),
            }
        });
        rows.collect()
    }
}

impl Entry {
    fn key(&self) -> (u128, u64) {
        (self.address, u64::from(self.prefix) << 32 | u64::from(self.rule))
    }

    fn source(&self) -> IpNet {
        let address = IpAddr::from(Ipv6Addr::from_bits(self.address));
        IpNet::new_assert(if self.ipv4 { address.to_canonical() } else { address }, self.prefix)
    }

    /// The address and prefix length of its /24 or /48, unless it is wider itself.
    fn network(&self) -> (u128, u8) {
        let (length, host_bits) = if self.ipv4 { (24, 8) } else { (48, 80) };
        (self.address >> host_bits << host_bits, self.prefix.min(length))
    }

    /// Floats that are not negative are in the order of their bits.
    fn weight(&self, by: Ranking) -> ((u32, u32), (u64, u64)) {
        let Rates { dropped, passed } = self.rates;
        (by.first(dropped.to_bits(), passed.to_bits()), by.first(self.dropped, self.passed))
    }

    fn add(&mut self, other: &Self) {
        self.dropped += other.dropped;
        self.passed += other.passed;
        self.rates.dropped += other.rates.dropped;
        self.rates.passed += other.rates.passed;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Two seconds after `earlier`. Each row is a source, a rule, and its drops and passes.
    fn scan(earlier: Option<&Activity>, rows: &[(&str, &str, u64, u64)]) -> Activity {
        let rows = rows.iter().map(|&(source, rule, dropped, passed)| SourceRow {
            source: source.parse().unwrap(),
            rule: Some(rule.into()),
            passed,
            dropped,
            reason: None,
        });
        let taken = earlier.map_or(Instant::now(), |it| it.taken + Duration::from_secs(2));
        Activity::new(rows, taken, earlier)
    }

    fn shown(activity: &Activity, by: Ranking, grouping: Grouping) -> Vec<String> {
        let line = |ActiveRow { totals, rates, sources }| {
            let rates = rates.map(|it: Rates| format!(" {}/{}", it.dropped, it.passed));
            let TopRow { source, rule, .. } = totals;
            format!("{source} {} x{sources}{}", rule.unwrap(), rates.unwrap_or_default())
        };
        activity.heaviest(Selection { by, grouping }).into_iter().map(line).collect()
    }

    #[test]
    fn ranks_by_what_was_sent_between_the_scans() {
        let (past, steady, new) = ("192.0.2.1/32", "192.0.2.2/32", "2001:db8::/64");
        let first = scan(None, &[(past, "a", 9000, 0), (steady, "b", 10, 10)]);
        let by_total = ["192.0.2.1 a x1", "192.0.2.2 b x1"];
        assert_eq!(shown(&first, Ranking::Dropped, Grouping::Source), by_total);

        let rows = [(steady, "b", 30, 50), (new, "b", 100, 2), (past, "a", 9000, 0)];
        let second = scan(Some(&first), &rows);
        let [past, steady, new] =
            ["192.0.2.1 a x1 0/0", "192.0.2.2 b x1 10/20", "2001:db8::/64 b x1 50/1"];
        assert_eq!(shown(&second, Ranking::Dropped, Grouping::Source), [new, steady, past]);
        assert_eq!(shown(&second, Ranking::Passed, Grouping::Source), [steady, new, past]);
    }

    #[test]
    fn a_network_sums_its_sources_in_all_rules() {
        let rows = [
            ("192.0.2.1/32", "a", 20, 0),
            ("198.51.100.1/32", "a", 80, 0),
            ("192.0.2.200/32", "b", 60, 2),
            ("192.0.2.1/32", "b", 20, 0),
            ("192.0.0.0/16", "a", 4, 0),
            ("2001:db8:0:1::/64", "a", 2, 0),
            ("2001:db8:0:2::/64", "a", 0, 2),
        ];
        let expected = [
            "192.0.2.0/24 b x2 50/1",
            "198.51.100.0/24 a x1 40/0",
            "192.0.0.0/16 a x1 2/0",
            "2001:db8::/48 a x2 1/1",
        ];
        let activity = scan(Some(&scan(None, &[])), &rows);
        assert_eq!(shown(&activity, Ranking::Dropped, Grouping::Network), expected);
    }

    #[test]
    fn a_record_that_started_over_has_no_huge_rate() {
        let first = scan(None, &[("192.0.2.1/32", "a", 500, 500)]);
        let second = scan(Some(&first), &[("192.0.2.1/32", "a", 3, 3)]);
        assert_eq!(shown(&second, Ranking::Dropped, Grouping::Source), ["192.0.2.1 a x1 0/0"]);
    }
}
