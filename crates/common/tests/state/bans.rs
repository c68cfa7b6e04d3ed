use std::{collections::BTreeSet, iter};

use bytemuck::Zeroable;
use ratelimit_common::{address::Family, state::BanSummary, time::Moment};

fn listed(summary: &BanSummary, family: Family) -> Vec<u8> {
    let next = |from| summary.next_prefix(family, from);
    iter::successors(next(0), |prefix| next(prefix + 1)).map(|prefix| prefix as u8).collect()
}

#[test]
fn the_summary_lists_each_prefix_length_once() {
    for first in [0, 1, 63, 64, 127, 128] {
        for stride in [1, 2, 16, 127, 128] {
            let summary = BanSummary::zeroed();
            let mut included = BTreeSet::new();
            for length in (0..200).map(|index| ((first + index * stride) % 129) as u8) {
                summary.include(Family::IPV6, length, Moment(1));
                included.insert(length);
                assert_eq!(listed(&summary, Family::IPV6), Vec::from_iter(included.clone()));
            }
            assert_eq!(listed(&summary, Family::IPV4), []);
        }
    }
}

#[test]
fn the_summary_lasts_as_long_as_the_longest_ban() {
    let summary = BanSummary::zeroed();
    assert!(!summary.any(Moment(0)));
    summary.include(Family::IPV4, 32, Moment(500));
    summary.include(Family::IPV6, 64, Moment(200));
    assert!(summary.any(Moment(499)));
    assert!(!summary.any(Moment(500)));
}
