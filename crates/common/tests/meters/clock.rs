//! Long idling, and the moments at which a meter's own clock wraps.

use proptest::prelude::*;
use ratelimit_common::{meter::Algorithm, time::SECOND};

use crate::{
    cases::{DAY, Unit, YEAR, quota, seeded, start},
    reference::Quota,
    subject::{BUCKETS, Subject, WINDOWS},
};

fn ten_a_second(algorithm: Algorithm) -> Subject {
    Subject::new(Quota { algorithm, count: 10, period: SECOND, burst: 10 })
}

#[test]
fn idling_earns_the_burst_and_no_more() {
    for algorithm in BUCKETS.into_iter().chain(WINDOWS) {
        let (subject, mut now) = (ten_a_second(algorithm), 5 * SECOND);
        for idle in [0, 2 * SECOND, 300 * SECOND, DAY, 50 * DAY, YEAR, 2 * YEAR, 10 * YEAR] {
            now += idle;
            assert_eq!(subject.passes(25, now), 10, "{algorithm:?} after {idle} ns");
        }
    }
}

/// A word that has been idle for exactly one turn of its clock looks fresh.
#[test]
fn a_word_as_old_as_its_clock_never_admits_too_much() {
    for algorithm in BUCKETS.into_iter().chain(WINDOWS) {
        let turns = (40..62).map(|bits| 1 << bits).chain([(SECOND / 10) << 24]);
        for (turn, early) in turns.flat_map(|turn| [0, 1, SECOND, 3 * SECOND].map(|it| (turn, it)))
        {
            let subject = ten_a_second(algorithm);
            subject.passes(10, 5 * SECOND);
            let now = 5 * SECOND + turn - early;
            assert!(subject.passes(25, now) <= 10, "{algorithm:?} after {turn} ns");
            assert_eq!(subject.passes(25, now + 20 * SECOND), 10, "{algorithm:?} after {turn} ns");
        }
    }
}

/// Cells are labelled with the low 24 bits of step plus version, and unused ones are all zero.
#[test]
fn a_new_sliding_window_holds_when_its_labels_pass_zero() {
    let step = SECOND / 10;
    let version = u64::from(ten_a_second(Algorithm::SLIDING_WINDOW).meter.version);
    let zero = (2 << 24) - version % (1 << 24);
    for now in (zero - 12..zero + 12).map(|steps| steps * step) {
        let subject = ten_a_second(Algorithm::SLIDING_WINDOW);
        let passed: u64 = (0..=10).map(|steps| subject.passes(25, now + steps * step)).sum();
        assert_eq!(passed, 10, "from step {}", (now / step).cast_signed() - zero.cast_signed());
        assert_eq!(subject.passes(25, now + 11 * step), 10);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_source_at_exactly_its_rate_loses_nothing(
        quota in prop::sample::select(&BUCKETS).prop_flat_map(|it| quota(it, Unit::Packets)),
        start in start(),
    ) {
        // With a burst of one, no rounding of the sender's clock may bring a packet forward.
        let gap = quota.period.div_ceil(quota.count);
        let subject = Subject::new(quota);
        for packet in 0..500 {
            prop_assert!(subject.take(1, start + packet * gap).is_ok(), "packet {packet}");
        }
    }
}
