//! How fast each source is sending, from two scans of the table.

use std::{cmp::Reverse, time::Instant};

use itertools::Itertools;
use ratelimit_api::report::{ActiveRow, Grouping, Ranking, Rates, Selection};

use crate::kernel::{Scan, ScanRow};

/// One scan of the table.
pub struct Activity {
    pub taken: Instant,
    /// Sorted by [`ScanRow::order`].
    scan: Scan,
    /// One for each row. `None` in the first scan.
    rates: Option<Vec<Rates>>,
}

#[derive(Clone, Copy)]
struct RatedRow {
    row: ScanRow,
    rates: Rates,
}

impl Activity {
    /// More rows than any terminal has.
    const SHOWN: usize = 200;

    pub fn new(mut scan: Scan, taken: Instant, earlier: Option<&Self>) -> Self {
        scan.rows.sort_unstable_by_key(ScanRow::order);
        let rates = earlier.map(|earlier| {
            let seconds = (taken - earlier.taken).as_secs_f32();
            let mut before = earlier.scan.rows.iter().peekable();
            let rates = |row: &ScanRow| {
                while before.next_if(|it| it.order() < row.order()).is_some() {}
                let (dropped, passed) = (before.next_if(|it| it.order() == row.order()))
                    .map_or((0, 0), |it| (it.dropped, it.passed));
                Rates {
                    dropped: row.dropped.saturating_sub(dropped) as f32 / seconds,
                    passed: row.passed.saturating_sub(passed) as f32 / seconds,
                }
            };
            scan.rows.iter().map(rates).collect()
        });
        Self { taken, scan, rates }
    }

    /// Ranks by current rate. Sources with the same rate, such as idle ones, are ranked by their
    /// totals.
    pub fn heaviest(&self, Selection { by, grouping }: Selection) -> Vec<ActiveRow> {
        let together = |one: &ScanRow, other: &ScanRow| {
            grouping == Grouping::Network && one.shares_network_with(other)
        };
        let mut rates = self.rates.as_deref().unwrap_or_default().iter().copied();
        let groups = self.scan.rows.chunk_by(together).filter_map(|group| {
            let entries =
                group.iter().map(|&row| RatedRow { row, rates: rates.next().unwrap_or_default() });
            let sum = match grouping {
                Grouping::Source => entries.last(),
                Grouping::Network => RatedRow::of_network(entries, by),
            };
            Some((sum?, group))
        });
        let rank = |(sum, _): &(RatedRow, _)| (Reverse(sum.weight(by)), sum.row.order());
        let rows = groups.k_smallest_by_key(Self::SHOWN, rank).map(|(sum, group)| ActiveRow {
            totals: self.scan.describe(&sum.row).into(),
            rates: self.rates.is_some().then_some(sum.rates),
            sources: group.iter().map(ScanRow::source).dedup().count(),
        });
        rows.collect()
    }
}

impl RatedRow {
    fn of_network(mut members: impl Iterator<Item = Self>, by: Ranking) -> Option<Self> {
        let mut heaviest = members.next()?;
        let mut sum = heaviest;
        for member in members {
            sum.add(&member);
            heaviest = std::cmp::max_by_key(heaviest, member, |it| it.weight(by));
        }
        let mut row = heaviest.row.widened();
        (row.dropped, row.passed) = (sum.row.dropped, sum.row.passed);
        Some(Self { row, rates: sum.rates })
    }

    /// The rates are not negative, so their bit patterns sort like the numbers.
    fn weight(&self, by: Ranking) -> ((u32, u32), (u64, u64)) {
        let Rates { dropped, passed } = self.rates;
        (by.first(dropped.to_bits(), passed.to_bits()), by.first(self.row.dropped, self.row.passed))
    }

    fn add(&mut self, other: &Self) {
        self.row.dropped += other.row.dropped;
        self.row.passed += other.row.passed;
        self.rates.dropped += other.rates.dropped;
        self.rates.passed += other.rates.passed;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ratelimit_api::report::TopRow;

    use super::*;

    /// Two seconds after `earlier`.
    fn scan(earlier: Option<&Activity>, rows: &[(&str, &str, u64, u64)]) -> Activity {
        let taken = earlier.map_or(Instant::now(), |it| it.taken + Duration::from_secs(2));
        Activity::new(Scan::of(rows), taken, earlier)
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
