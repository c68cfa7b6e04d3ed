//! The heaviest sources.

use std::{cmp::Reverse, fmt, iter};

use clap::ValueEnum;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::text;
use crate::{
    kernel::{Scan, ScanRow, SourceRow},
    value::Source,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Top(pub Vec<TopRow>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopRow {
    pub source: Source,
    /// `None` for a denied or banned source.
    pub rule: Option<String>,
    /// With what a dry run would have dropped.
    pub dropped: u64,
    pub passed: u64,
    /// Of the last drop.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ranking {
    #[default]
    Dropped,
    Passed,
}

impl Ranking {
    /// Puts first what is ranked by.
    pub(super) fn first<T>(self, dropped: T, passed: T) -> (T, T) {
        match self {
            Self::Dropped => (dropped, passed),
            Self::Passed => (passed, dropped),
        }
    }
}

impl Top {
    pub fn new(rows: impl Iterator<Item = SourceRow>, by: Ranking, count: usize) -> Self {
        let rank = |row: &SourceRow| (Reverse(by.first(row.dropped, row.passed)), row.source);
        Self(rows.k_smallest_by_key(count, rank).map(TopRow::from).collect())
    }

    pub fn of_scan(scan: &Scan, by: Ranking, count: usize) -> Self {
        let rank = |row: &&ScanRow| (Reverse(by.first(row.dropped, row.passed)), row.order());
        let rows = scan.rows.iter().k_smallest_by_key(count, rank);
        Self(rows.map(|row| scan.describe(row).into()).collect())
    }
}

impl From<SourceRow> for TopRow {
    fn from(SourceRow { source, rule, passed, dropped, reason }: SourceRow) -> Self {
        let reason = reason.map(|reason| reason.name().to_owned());
        let rule = rule.as_deref().map(str::to_owned);
        Self { source: source.into(), rule, dropped, passed, reason }
    }
}

impl fmt::Display for Top {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.0.iter().map(|TopRow { source, rule, dropped, passed, reason }| {
            let [rule, reason] = [rule, reason].map(|cell| cell.as_deref().unwrap_or("-"));
            let [dropped, passed] = [*dropped, *passed].map(text::count);
            format!("{source}\t{rule}\t{dropped}\t{passed}\t{reason}")
        });
        let heading = "SOURCE\tRULE\tDROPPED\tPASSED\tREASON".to_owned();
        f.write_str(&text::table(iter::once(heading).chain(rows)))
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
        let sources = |by| Top::new(rows(), by, 2).0.into_iter().map(|row| row.source.to_string());
        assert!(sources(Ranking::Dropped).eq(["192.0.2.9", "192.0.2.7"]));
        assert!(sources(Ranking::Passed).eq(["192.0.2.1", "192.0.2.3"]));
    }

    #[test]
    fn a_scan_is_ranked_like_its_rows() {
        let sources = ["2001:db8::/64", "203.0.113.0/24", "203.0.113.0/32", "192.0.2.1/32"];
        let rows = (0..12).map(|n| (sources[n % 4], ["a", "b", "c"][n / 4], n as u64 / 4, 7));
        let scan = Scan::of(&Vec::from_iter(rows));
        for by in [Ranking::Dropped, Ranking::Passed] {
            let expected = Top::new(scan.rows.iter().map(|row| scan.describe(row)), by, 6);
            assert_eq!(Top::of_scan(&scan, by, 6).to_string(), expected.to_string());
        }
    }
}
