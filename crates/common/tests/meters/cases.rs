//! Limits from the whole range that the configuration accepts, and traffic that probes their edges.

use std::ops::RangeInclusive;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use ratelimit_common::{
    meter::Algorithm,
    time::{MILLISECOND, SECOND},
};

use crate::{reference::Quota, subject::WINDOWS};

pub const DAY: u64 = 86_400 * SECOND;
pub const YEAR: u64 = 365 * DAY + DAY / 4;
const MAX_COUNT: u64 = 1_000_000_000_000;
const MAX_BYTES_PER_SECOND: u64 = MAX_COUNT / 8;
const MIN_NANOS_PER_PACKET: u64 = 10;
const LARGEST_PACKET: u64 = 65_575;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub at: u64,
    pub tokens: u32,
    /// A later limit refuses it, so what it takes is given back.
    pub refunded: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Unit {
    Packets,
    Bytes,
}

pub fn seeded() -> Config {
    Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Every order of magnitude alike, and often one of the ends.
fn spread(range: RangeInclusive<u64>) -> impl Strategy<Value = u64> {
    let (low, high) = range.into_inner();
    let between = ((low as f64).ln()..(high as f64 + 1.0).ln())
        .prop_map(move |exponent| (exponent.exp() as u64).clamp(low, high));
    prop_oneof![1 => Just(low), 1 => Just(high), 6 => between]
}

pub fn quota(algorithm: Algorithm, unit: Unit) -> impl Strategy<Value = Quota> {
    let count = |most| prop_oneof![1..=40u64, spread(1..=most)];
    let rate = match unit {
        Unit::Packets => (count(MAX_COUNT), spread(MILLISECOND..=30 * DAY))
            .prop_map(|(count, period)| (count, period.max(count * MIN_NANOS_PER_PACKET)))
            .boxed(),
        Unit::Bytes => (spread(1..=MAX_BYTES_PER_SECOND), Just(SECOND)).boxed(),
    };
    (rate, count(MAX_COUNT)).prop_map(move |((count, period), burst)| {
        let in_30_years = u128::from(30 * YEAR) * u128::from(count) / u128::from(period);
        let burst = u128::from(burst).min(in_30_years) as u64;
        let burst = if WINDOWS.contains(&algorithm) { count } else { burst };
        Quota { algorithm, count, period, burst }
    })
}

/// Soon after boot, after years, or just before a power of two, where shifted clocks wrap.
pub fn start() -> impl Strategy<Value = u64> {
    let before_a_wrap =
        (40..=60u32, spread(1..=1000 * SECOND)).prop_map(|(bits, early)| (1 << bits) - early);
    prop_oneof![spread(5 * SECOND..=30 * YEAR), before_a_wrap]
}

pub fn traffic(algorithm: Algorithm, unit: Unit) -> impl Strategy<Value = (Quota, Vec<Request>)> {
    let step = (0..12u8, 0.0..1.0, spread(20..=LARGEST_PACKET), prop::bool::weighted(0.1));
    let steps = prop::collection::vec(step, 1..150);
    // Only larger requests than any packet can empty the deepest buckets. A leaky bucket would
    // take them on credit, which it has only for real packets.
    let in_bulk = any::<bool>().prop_map(move |it| it && algorithm != Algorithm::LEAKY_BUCKET);
    (quota(algorithm, unit), start(), in_bulk, steps).prop_map(
        move |(quota, mut at, in_bulk, steps)| {
            let requests = steps.into_iter().map(|(kind, share, len, refunded)| {
                let tokens = match unit {
                    _ if in_bulk => (quota.burst / (2 + len % 7)).clamp(1, u32::MAX.into()),
                    Unit::Packets => 1,
                    Unit::Bytes => len,
                };
                at += pause(quota, tokens, kind, share);
                Request { at, tokens: tokens as u32, refunded }
            });
            (quota, requests.collect())
        },
    )
}

fn pause(Quota { count, period, burst, .. }: Quota, tokens: u64, kind: u8, share: f64) -> u64 {
    let earning = |tokens| {
        let nanos = u128::from(tokens) * u128::from(period) / u128::from(count);
        nanos.min(YEAR.into()) as u64
    };
    let nanos = match kind {
        0 => earning(tokens).saturating_sub(1),
        1 => earning(tokens),
        2 => earning(tokens) + 1,
        3 => (earning(tokens) as f64 * share) as u64,
        4 => (earning(burst) as f64 * share.powi(3) * 2.0) as u64,
        _ => 0,
    };
    nanos.min(60 * DAY)
}
