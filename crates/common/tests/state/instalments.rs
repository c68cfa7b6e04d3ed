use ratelimit_common::{
    meter::{Algorithm, Instalments, Meter},
    time::{MILLISECOND, SECOND},
};

#[test]
fn none_is_early_or_later_than_the_burst_can_make_up_for() {
    let mut checked = 0;
    for tick in [MILLISECOND, 3_333_333, 4 * MILLISECOND, 10 * MILLISECOND] {
        for (rate, burst) in (1..1100).flat_map(|rate| [1, 2, 3, rate].map(|burst| (rate, burst))) {
            let token = SECOND / rate;
            let mut left =
                Meter::new(Algorithm::TOKEN_BUCKET, rate, SECOND, burst, tick).instalments;
            assert!(u64::from(left.left()) * token < SECOND);
            // Counting the first one's wait in ticks has cost between none and two.
            let (mut ticks, mut due) = (u64::from(Instalments::MARGIN_TICKS), 0);
            while let Some((turn, rest)) = left.split_first() {
                assert!((ticks - 2) * tick >= due, "early at {rate}/s");
                ticks += u64::from(turn);
                assert!(ticks * tick <= due + (burst - 1) * token, "late at {rate}/s");
                (due, left, checked) = (due + token, rest, checked + 1);
            }
        }
    }
    assert!(checked > 20_000, "{checked}");
}
