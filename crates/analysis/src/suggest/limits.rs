//! Derives limits from the measured rates.

use std::cmp::Reverse;

/// The suggested rate is this many times that of the heaviest ordinary source.
const SOURCE_HEADROOM: u64 = 2;
/// A shared limit must also leave room for a busier day.
const SHARED_HEADROOM: u64 = 4;
/// The total is at least this many bursts, so that a few sources cannot use it up.
const SOURCES_IN_TOTAL: u64 = 10;
const MIN_NEW_SOURCES: u64 = 1000;
/// The highest rate that a configuration takes.
const MAX_RATE: u64 = 100_000_000;
/// Sources with fewer packets do not count as regular clients. Otherwise forged sources would make
/// the real clients look like outliers.
const REGULAR_PACKETS: u64 = 5;

#[derive(Clone, Copy)]
pub struct SourceLoad {
    pub packets: u64,
    /// Packets in its busiest second.
    pub peak: u32,
}

/// The highest peak of any source that is not an outlier, but at least `floor`.
///
/// Outliers are a minority whose peaks are far above all others: 4 times if they are few, and 10
/// times otherwise. A long tail without such a gap has no outliers.
pub fn ordinary_peak(mut sources: Vec<SourceLoad>, floor: u32) -> u32 {
    sources.sort_unstable_by_key(|source| Reverse(source.peak));
    let regulars = sources.iter().filter(|source| source.packets >= REGULAR_PACKETS).count();
    let few = (regulars / 20).max(3).min(sources.len() / 2);
    let peak = |rank: usize| sources.get(rank).map_or(floor, |source| source.peak.max(floor));
    let is_gap = |&above: &usize| {
        let width = if above <= few { 4 } else { 10 };
        peak(above - 1) / width >= peak(above)
    };
    peak((1..=few.max(regulars / 3)).rev().find(is_gap).unwrap_or(0))
}

pub fn rate(ordinary_peak: u32) -> u64 {
    rounded(SOURCE_HEADROOM * u64::from(ordinary_peak))
}

/// `needed` is the largest burst that an ordinary source needs at `rate`.
pub fn burst(rate: u64, needed: u64) -> u64 {
    rounded(rate.max(SOURCE_HEADROOM * needed))
}

/// Leaves room for all that the `outliers` can send within their own limits.
pub fn total(ordinary_peak: u64, burst: u64, outliers: u64) -> u64 {
    rounded((SHARED_HEADROOM * ordinary_peak).max(SOURCES_IN_TOTAL * burst) + outliers * burst)
}

pub fn new_sources(peak: u64) -> u64 {
    rounded(MIN_NEW_SOURCES.max(SHARED_HEADROOM * peak))
}

/// Rounds up to two significant digits.
fn rounded(number: u64) -> u64 {
    number.next_multiple_of(10u64.pow(number.max(10).ilog10() - 1)).min(MAX_RATE)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each group is a number of sources and their peak, kept up for ten seconds if above one.
    fn ordinary(groups: &[(usize, u32)]) -> u32 {
        let sources = groups.iter().flat_map(|&(count, peak)| {
            let packets = if peak > 1 { u64::from(peak) * 10 } else { 1 };
            vec![SourceLoad { packets, peak }; count]
        });
        ordinary_peak(sources.collect(), 10)
    }

    #[test]
    fn outliers_lie_beyond_the_lowest_gap() {
        assert_eq!(ordinary(&[(50, 20), (1, 100), (1, 5000)]), 20);
        assert_eq!(ordinary(&[(50, 20), (10, 500)]), 20);
        assert_eq!(ordinary(&[(1, 20), (1, 500)]), 20);
        assert_eq!(ordinary(&[(200, 1), (2, 500)]), 10);
    }

    #[test]
    fn a_tail_a_crowd_and_a_lone_source_are_ordinary() {
        assert_eq!(ordinary(&[(500, 10), (20, 30), (2, 100), (1, 300)]), 300);
        assert_eq!(ordinary(&[(200, 2), (30, 60)]), 60);
        assert_eq!(ordinary(&[(1, 5000)]), 5000);
        assert_eq!(ordinary(&[]), 10);
    }

    #[test]
    fn forged_sources_do_not_make_the_clients_outliers() {
        assert_eq!(ordinary(&[(100_000, 1), (30, 600)]), 600);
    }

    #[test]
    fn limits_round_up() {
        assert_eq!([7, 99, 101, 1234, 1 << 40].map(rounded), [7, 99, 110, 1300, MAX_RATE]);
    }
}
