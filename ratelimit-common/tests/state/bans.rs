use std::collections::BTreeSet;

use bytemuck::Zeroable;
use ratelimit_common::{address::Family, state::BanSummary, time::Moment};

#[test]
fn the_summary_lists_each_prefix_length_once() {
    for first in 0..=128u8 {
        for stride in [1, 2, 16, 127, 128] {
            let summary = BanSummary::zeroed();
            let lengths = (0..BanSummary::MAX_PREFIXES)
                .map(|index| ((usize::from(first) + index * stride) % 129) as u8);
            let mut included = BTreeSet::new();
            for length in lengths.clone().chain(lengths) {
                summary.include(Family::IPV6, length, Moment(1));
                included.insert(length);
                let mut listed: Vec<_> = summary.prefixes(Family::IPV6).collect();
                listed.sort_unstable();
                assert!(listed.iter().eq(&included), "{listed:?} for {included:?}");
            }
            assert_eq!(summary.prefixes(Family::IPV4).count(), 0);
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
