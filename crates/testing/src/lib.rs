//! Helpers for tests.

mod geo;

use std::{fmt::Debug, str::FromStr};

pub use geo::geo_database;
use proptest::test_runner::{Config as ProptestConfig, RngSeed};

/// The same cases in every run.
pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

#[track_caller]
pub fn parsed<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

/// Asserts that `result` is an error whose message holds every one of `parts`.
#[track_caller]
pub fn assert_refused<T>(result: anyhow::Result<T>, parts: &[&str]) {
    let Err(error) = result else { panic!("no error with {parts:?}") };
    let message = format!("{error:#}");
    assert!(parts.iter().all(|part| message.contains(part)), "no {parts:?} in: {message}");
}
