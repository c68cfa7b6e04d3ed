use std::{collections::HashSet, sync::Barrier, thread};

use bytemuck::Zeroable;
use ratelimit_common::{
    meter::{Algorithm, Bucket, Meter},
    state::Record,
    time::{MILLISECOND, Moment, SECOND},
};

const NOW: Moment = Moment(100 * SECOND);

fn per_minute(algorithm: Algorithm, count: u64, burst: u64) -> Meter {
    Meter::new(algorithm, count, 60 * SECOND, burst, MILLISECOND)
}

fn passes(buckets: &Record, meter: &Meter, packets: usize) -> usize {
    let take = |_: &usize| {
        buckets.restart_for(Record::version_of(meter, &Meter::zeroed()));
        Bucket(meter).take(&buckets.packets, 1, NOW).is_ok()
    };
    (0..packets).filter(take).count()
}

#[test]
fn buckets_refill_when_their_limit_changes_and_only_then() {
    let buckets = Record::zeroed();
    for (count, burst, passed) in [(1, 20, 20), (1, 20, 0), (1, 5, 5), (2, 5, 5), (1, 20, 20)] {
        let meter = per_minute(Algorithm::TOKEN_BUCKET, count, burst);
        assert_eq!(passes(&buckets, &meter, 32), passed, "{count}/min, burst {burst}");
    }
}

#[test]
fn pairs_of_limits_have_versions_of_their_own() {
    let mut meters = vec![Meter::zeroed()];
    for count in [1, 2, 10, 60, 1000, 1_000_000] {
        meters.push(per_minute(Algorithm::FIXED_WINDOW, count, count));
        meters.push(per_minute(Algorithm::SLIDING_WINDOW, count, count));
        for burst in [1, 2, 1000] {
            meters.push(per_minute(Algorithm::TOKEN_BUCKET, count, burst));
            meters.push(per_minute(Algorithm::LEAKY_BUCKET, count, burst));
        }
    }
    let pairs = meters.iter().flat_map(|a| meters.iter().map(move |b| Record::version_of(a, b)));
    assert_eq!(pairs.collect::<HashSet<_>>().len(), meters.len().pow(2));
}

#[test]
fn cpus_that_race_to_a_restart_refill_once() {
    const ROUNDS: u64 = 300;
    let (buckets, barrier) = (Record::zeroed(), Barrier::new(2));
    let rounds = || {
        let round = |round| {
            let meter = per_minute(Algorithm::TOKEN_BUCKET, 1 + round, 200);
            barrier.wait();
            passes(&buckets, &meter, 300)
        };
        (0..ROUNDS).map(round).collect::<Vec<_>>()
    };
    let (ours, theirs) = thread::scope(|scope| {
        let other = scope.spawn(rounds);
        (rounds(), other.join().unwrap())
    });
    for (round, (ours, theirs)) in ours.into_iter().zip(theirs).enumerate() {
        assert_eq!(ours + theirs, 200, "round {round}");
    }
}
