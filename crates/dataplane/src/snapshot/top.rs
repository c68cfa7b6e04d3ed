//! The heaviest sources.

use std::cmp::Reverse;

use itertools::Itertools;
use ratelimit_api::report::{Ranking, Top, TopRow};

use crate::kernel::{Scan, ScanRow, SourceRow};

pub fn top(rows: impl Iterator<Item = SourceRow>, by: Ranking, count: usize) -> Top {
    let rank = |row: &SourceRow| (Reverse(by.first(row.dropped, row.passed)), row.source);
    Top(rows.k_smallest_by_key(count, rank).map(TopRow::from).collect())
}

pub fn top_of_scan(scan: &Scan, by: Ranking, count: usize) -> Top {
    let rank = |row: &&ScanRow| (Reverse(by.first(row.dropped, row.passed)), row.order());
    let rows = scan.rows.iter().k_smallest_by_key(count, rank);
    Top(rows.map(|row| scan.describe(row).into()).collect())
}

impl From<SourceRow> for TopRow {
    fn from(SourceRow { source, rule, passed, dropped, reason }: SourceRow) -> Self {
        let reason = reason.map(|reason| reason.name().to_owned());
        let rule = rule.as_deref().map(str::to_owned);
        Self { source: source.into(), rule, dropped, passed, reason, location: Default::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_heaviest_in_order() {
        let rows = || {
            let row = |n: u64| SourceRow {
                source: format!("192.0.2.{n}/32").parse().unwrap(),
                rule: None,
                passed: 10 - n,
                dropped: n,
                reason: None,
            };
            [3, 9, 1, 7, 5].map(row).into_iter()
        };
        let sources = |by| top(rows(), by, 2).0.into_iter().map(|row| row.source.to_string());
        assert!(sources(Ranking::Dropped).eq(["192.0.2.9", "192.0.2.7"]));
        assert!(sources(Ranking::Passed).eq(["192.0.2.1", "192.0.2.3"]));
    }

    #[test]
    fn a_scan_is_ranked_like_its_rows() {
        let sources = ["2001:db8::/64", "203.0.113.0/24", "203.0.113.0/32", "192.0.2.1/32"];
        let rows = (0..12).map(|n| (sources[n % 4], ["a", "b", "c"][n / 4], n as u64 / 4, 7));
        let scan = Scan::of(&Vec::from_iter(rows));
        for by in [Ranking::Dropped, Ranking::Passed] {
            let expected = top(scan.rows.iter().map(|row| scan.describe(row)), by, 6);
            assert_eq!(format!("{:?}", top_of_scan(&scan, by, 6)), format!("{expected:?}"));
        }
    }
}
