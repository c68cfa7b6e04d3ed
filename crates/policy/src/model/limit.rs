//! A limit as the user gave it, and its defaults.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::SharedLimit;
use crate::value::{Algorithm, Bandwidth, Burst, ByteSize, Rate, Span};

/// An IPv6 header with the longest payload.
pub const LARGEST_PACKET: u64 = 40 + 65_535;

/// Holds only the values that were given, so that a default burst follows a later change of rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    pub rate: Option<Rate>,
    pub burst: Option<Burst>,
    pub bandwidth: Option<Bandwidth>,
    pub bandwidth_burst: Option<ByteSize>,
    pub algorithm: Option<Algorithm>,
}

/// The packet limit or the byte limit of a [`Limit`], with every default filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    pub algorithm: Algorithm,
    pub count: u64,
    pub period: Duration,
    /// A window has no burst, so there it equals `count`.
    pub burst: u64,
}

/// Which values an override takes from its rule. It comes to the same in all rules that agree on
/// those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inheritance {
    rate: bool,
    burst: bool,
    bandwidth: bool,
    bandwidth_burst: bool,
    algorithm: bool,
}

impl Inheritance {
    pub fn of(self, rule: &Limit) -> Limit {
        Limit {
            rate: rule.rate.filter(|_| self.rate),
            burst: rule.burst.filter(|_| self.burst),
            bandwidth: rule.bandwidth.filter(|_| self.bandwidth),
            bandwidth_burst: rule.bandwidth_burst.filter(|_| self.bandwidth_burst),
            algorithm: rule.algorithm.filter(|_| self.algorithm),
        }
    }
}

impl Limit {
    pub fn packets(&self) -> Option<Quota> {
        let rate = self.rate?;
        Some(self.quota(rate.count.get(), rate.period, self.burst.map(|b| b.0.get()), 1))
    }

    pub fn bytes(&self) -> Option<Quota> {
        let burst = self.bandwidth_burst.map(|b| b.0.get());
        Some(self.quota(self.bandwidth?.0.get(), Duration::from_secs(1), burst, LARGEST_PACKET))
    }

    /// The effective limit of this override in a rule whose limit is `rule`. A burst belongs to the
    /// rate that it was given with, so an override with its own rate does not inherit the rule's
    /// burst.
    pub fn inheriting(&self, rule: &Self) -> Self {
        self.over(&self.inheritance().of(rule))
    }

    pub fn inheritance(&self) -> Inheritance {
        Inheritance {
            rate: self.rate.is_none(),
            burst: self.rate.is_none() && self.burst.is_none(),
            bandwidth: self.bandwidth.is_none(),
            bandwidth_burst: self.bandwidth.is_none() && self.bandwidth_burst.is_none(),
            algorithm: self.algorithm.is_none(),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether this limit can drop anything.
    pub fn is_limiting(&self) -> bool {
        self.rate.is_some() || self.bandwidth.is_some()
    }

    /// This limit's values, and `earlier`'s where it has none.
    pub fn over(&self, earlier: &Self) -> Self {
        Self {
            rate: self.rate.or(earlier.rate),
            burst: self.burst.or(earlier.burst),
            bandwidth: self.bandwidth.or(earlier.bandwidth),
            bandwidth_burst: self.bandwidth_burst.or(earlier.bandwidth_burst),
            algorithm: self.algorithm.or(earlier.algorithm),
        }
    }

    /// Refuses a limit that makes no sense on its own, such as a burst without a rate.
    pub fn validate(&self) -> Result<()> {
        self.validate_within(self)
    }

    /// Refuses these values if they have no effect in `result`, the effective limit that they are
    /// part of. An inherited burst is no error with a window, but a given one is.
    pub fn validate_within(&self, result: &Self) -> Result<()> {
        let algorithm = result.algorithm.unwrap_or_default();
        ensure!(
            self.burst.is_none() || result.rate.is_some(),
            "a burst needs a rate; give one too"
        );
        ensure!(
            self.bandwidth_burst.is_none() || result.bandwidth.is_some(),
            "a bandwidth_burst needs a bandwidth; give one too"
        );
        ensure!(
            self.algorithm.is_none() || result.is_limiting(),
            "an algorithm needs a rate or a bandwidth; give one too"
        );
        ensure!(
            !algorithm.is_window() || self.burst.is_none() && self.bandwidth_burst.is_none(),
            "{algorithm} has no burst; leave the burst out, or use token-bucket"
        );
        result.check_bounds()
    }

    /// Refuses an override that has no effect in any of its rules, or is out of bounds in one.
    /// `results` holds its effective limit in each rule.
    pub fn validate_among(&self, results: &[Self]) -> Result<()> {
        results.iter().try_for_each(Self::check_bounds)?;
        let verdicts = results.iter().map(|result| self.validate_within(result));
        verdicts.reduce(Result::or).unwrap_or(Ok(()))
    }

    /// Refuses a limit that the data plane cannot enforce.
    pub fn check_bounds(&self) -> Result<()> {
        for quota in [self.packets(), self.bytes()].into_iter().flatten() {
            let refill =
                quota.period.as_nanos() * u128::from(quota.burst) / u128::from(quota.count);
            ensure!(
                refill <= 30 * Span::YEAR.as_nanos(),
                "a burst of {} would take over 30 years to refill; lower it or raise the rate",
                quota.burst
            );
        }
        Ok(())
    }

    fn quota(&self, count: u64, period: Duration, burst: Option<u64>, largest: u64) -> Quota {
        let algorithm = self.algorithm.unwrap_or_default();
        let burst = match algorithm {
            Algorithm::TokenBucket => burst.unwrap_or(count.max(largest)),
            // An empty leaky bucket takes a packet of any size.
            Algorithm::LeakyBucket => burst.unwrap_or(1),
            Algorithm::FixedWindow | Algorithm::SlidingWindow => count,
        };
        Quota { algorithm, count, period, burst }
    }
}

impl From<SharedLimit> for Limit {
    fn from(SharedLimit { rate, burst }: SharedLimit) -> Self {
        Self { rate: Some(rate), burst, ..Self::default() }
    }
}
