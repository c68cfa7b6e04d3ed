//! Every verdict is the reference's, but for the rounding that each algorithm owns up to.

use proptest::prelude::*;
use ratelimit_common::{
    meter::{Algorithm, Bucket, Wait},
    time::{Moment, SECOND},
};

use crate::{
    cases::{Request, Unit, seeded, start, traffic},
    reference::{Quota, Reference},
    subject::{BUCKETS, Subject, TICK},
};

/// The most that rounding takes off a request's cost, in the reference's drops: 1/256 ns, or a
/// whole one if the bucket takes over 52 days to fill.
fn rounding(Quota { count, period, burst, .. }: Quota, tokens: u64) -> i128 {
    let deep = u128::from(burst) * u128::from(period) / u128::from(count) >= 1 << 52;
    let drops = i128::from(count.div_ceil(if deep { 1 } else { 256 }));
    drops + ((drops * i128::from(tokens)) >> 32) + 1
}

fn follows_the_reference(quota: Quota, requests: &[Request]) -> Result<(), TestCaseError> {
    let (subject, mut reference) = (Subject::new(quota), Reference::new(quota));
    let mut now = 0;
    for (index, &Request { at, tokens, refunded }) in requests.iter().enumerate() {
        now = at.max(now);
        // A fixed window may last a thousandth longer than its period.
        let slack = quota.period / 1000;
        if quota.algorithm == Algorithm::FIXED_WINDOW
            && let Some(&(last, _)) = reference.passed.last()
            && let Some(opened) = reference.open_window(last)
            && now >= opened + quota.period
        {
            now = now.max(opened + quota.period + slack);
        }

        let must = reference.admits(tokens.into(), now);
        let may = match BUCKETS.contains(&quota.algorithm) {
            true => reference.bucket_admits(tokens.into(), now, |tokens| rounding(quota, tokens)),
            false => must,
        };
        let before = subject.state();
        match subject.take(tokens, now) {
            Ok(()) => {
                prop_assert!(may, "request {index} passed without tokens");
                match refunded {
                    true => subject.refund(tokens, now),
                    false => reference.passed.push((now, tokens.into())),
                }
            }
            Err(Wait(wait)) => {
                prop_assert!(!must, "request {index} was refused with tokens left");
                prop_assert_eq!(subject.state(), before, "a refusal wrote to the state");
                let last_moment = now + wait.saturating_sub(1);
                prop_assert!(subject.take(tokens, last_moment).is_err(), "{wait} is too long");
            }
        }
    }
    Ok(())
}

macro_rules! held_to_the_reference {
    ($($name:ident: $algorithm:ident, $unit:ident;)*) => {
        proptest! {
            #![proptest_config(seeded())]
            $(
                #[test]
                fn $name((quota, requests) in traffic(Algorithm::$algorithm, Unit::$unit)) {
                    follows_the_reference(quota, &requests)?;
                }
            )*
        }
    };
}

held_to_the_reference! {
    token_bucket_of_packets: TOKEN_BUCKET, Packets;
    token_bucket_of_bytes: TOKEN_BUCKET, Bytes;
    leaky_bucket_of_packets: LEAKY_BUCKET, Packets;
    leaky_bucket_of_bytes: LEAKY_BUCKET, Bytes;
    fixed_window_of_packets: FIXED_WINDOW, Packets;
    fixed_window_of_bytes: FIXED_WINDOW, Bytes;
    sliding_window_of_packets: SLIDING_WINDOW, Packets;
    sliding_window_of_bytes: SLIDING_WINDOW, Bytes;
}

fn in_either_unit(algorithm: Algorithm) -> impl Strategy<Value = (Quota, Vec<Request>)> {
    prop_oneof![traffic(algorithm, Unit::Packets), traffic(algorithm, Unit::Bytes)]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_interval_of_a_sliding_window_holds_more_than_its_count(
        (quota, requests) in in_either_unit(Algorithm::SLIDING_WINDOW),
    ) {
        let subject = Subject::new(quota);
        let passed: Vec<_> =
            requests.iter().filter(|it| subject.take(it.tokens, it.at).is_ok()).collect();
        for (index, first) in passed.iter().enumerate() {
            let inside = passed[index..].iter().filter(|it| it.at <= first.at + quota.period);
            let tokens: u64 = inside.map(|it| u64::from(it.tokens).min(quota.count)).sum();
            prop_assert!(tokens <= quota.count);
        }
    }

    #[test]
    fn the_tokens_that_are_reported_can_be_taken(
        (quota, requests) in prop_oneof![
            in_either_unit(Algorithm::TOKEN_BUCKET),
            in_either_unit(Algorithm::FIXED_WINDOW),
            in_either_unit(Algorithm::SLIDING_WINDOW),
        ],
    ) {
        let subject = Subject::new(quota);
        prop_assert_eq!(subject.tokens(requests[0].at), quota.burst);
        for Request { at, tokens, .. } in requests {
            let (left, passed) = (subject.tokens(at), subject.take(tokens, at).is_ok());
            prop_assert!(passed || left < tokens.into(), "{left} tokens refused {tokens}");
            prop_assert!(left <= quota.burst);
        }
    }

    /// As in the program: the time of the tick's first packet stands in wherever the bucket agrees.
    #[test]
    fn the_rough_clock_loses_nothing_and_lends_at_most_a_tick(
        count in 100..2000u64,
        burst_millis in 100..1000u64,
        mut now in start(),
        pauses in prop::collection::vec(0.0..1.0f64, 100..400),
        load in 0.8..8.0,
    ) {
        let burst = count * burst_millis / 1000;
        let quota = Quota { algorithm: Algorithm::TOKEN_BUCKET, count, period: SECOND, burst };
        let (subject, mut reference) = (Subject::new(quota), Reference::new(quota));
        let (bucket, mut early) = (Bucket(&subject.meter), 0);
        let lent = Quota { burst: burst + (count * TICK).div_ceil(SECOND), ..quota };
        let mut lenient = Reference::new(lent);
        for pause in pauses {
            now += (pause * 2.0 / load * (SECOND / count) as f64) as u64;
            if now / TICK != early / TICK || !bucket.passes_at_early_time(&subject.word, 1, Moment(early)) {
                early = now;
            }
            if subject.take(1, early).is_ok() {
                prop_assert!(lenient.admits(1, now));
                reference.passed.push((now, 1));
                lenient.passed.push((now, 1));
            } else {
                prop_assert!(!reference.admits(1, now));
            }
        }
    }
}
