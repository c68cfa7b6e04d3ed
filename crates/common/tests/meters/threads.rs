//! Several CPUs on one source's state, each with its own idea of the time.

use std::{sync::Barrier, thread};

use ratelimit_common::{
    meter::Algorithm,
    time::{MILLISECOND, SECOND},
};

use crate::{
    reference::Quota,
    subject::{BUCKETS, Subject, WINDOWS},
};

const THREADS: u64 = 4;
const ROUNDS: u64 = 40;
const PACKETS: u64 = 2000;
/// The threads' clocks lie on both sides of a step of the sliding window.
const SKEW: u64 = MILLISECOND / 1000;

/// The packets that pass in each round. Between rounds every algorithm refills.
fn race(algorithm: Algorithm, tokens: u32, refund_every: u64) -> Vec<u64> {
    let count = PACKETS * u64::from(tokens);
    let subject = Subject::new(Quota { algorithm, count, period: 100 * SECOND, burst: count });
    let barrier = Barrier::new(THREADS as usize);
    let round = |thread: u64, round: u64| {
        let time_of = |thread| (round + 1) * 300 * SECOND + thread * SKEW - 2 * SKEW;
        barrier.wait();
        let kept = (1..=PACKETS).filter(|packet| {
            // A fixed window takes no refund from before it opened. It reads the precise clock for
            // each packet, so only one that was in flight then can lag.
            let has_caught_up = algorithm == Algorithm::FIXED_WINDOW && *packet > 1;
            let now = time_of(if has_caught_up { THREADS } else { thread });
            let (passed, refunded) =
                (subject.take(tokens, now).is_ok(), packet % refund_every == 0);
            if passed && refunded {
                subject.refund(tokens, now);
            }
            passed && !refunded
        });
        kept.count() as u64
    };
    thread::scope(|scope| {
        let rounds = |thread| move || (0..ROUNDS).map(|at| round(thread, at)).collect::<Vec<_>>();
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(rounds(thread))).collect();
        let counts: Vec<_> = threads.into_iter().map(|it| it.join().unwrap()).collect();
        (0..ROUNDS as usize).map(|at| counts.iter().map(|it| it[at]).sum()).collect()
    })
}

#[test]
fn racing_cpus_never_admit_too_much() {
    for algorithm in BUCKETS.into_iter().chain(WINDOWS) {
        for (tokens, refund_every) in [(1, u64::MAX), (1500, u64::MAX), (1, 3)] {
            // A leaky bucket lets one more packet through for a single byte that has drained.
            let most = PACKETS + u64::from(algorithm == Algorithm::LEAKY_BUCKET && tokens > 1);
            // A CPU may be refused for a token that another has taken and is about to give back.
            let allowed = PACKETS - THREADS..=most;
            let passed = race(algorithm, tokens, refund_every);
            assert!(passed.iter().all(|it| allowed.contains(it)), "{algorithm:?}: {passed:?}");
        }
    }
}
