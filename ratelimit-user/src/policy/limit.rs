//! A limit as it was given, and its defaults.

use std::time::Duration;

use crate::value::{Algorithm, Bandwidth, Burst, ByteSize, Rate};

/// An IPv6 header with the longest payload.
pub const LARGEST_PACKET: u64 = 40 + 65_535;

/// Holds only what was given, so that a default burst follows a later change of rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Limit {
    pub rate: Option<Rate>,
    pub burst: Option<Burst>,
    pub bandwidth: Option<Bandwidth>,
    pub bandwidth_burst: Option<ByteSize>,
    pub algorithm: Option<Algorithm>,
}

/// The packet half or the byte half of a limit, with every default filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    pub algorithm: Algorithm,
    pub count: u64,
    pub period: Duration,
    /// For the windows, which have no burst, the same as `count`.
    pub burst: u64,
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

    /// This override within a rule whose limit is `rule`. A burst belongs to the rate that it
    /// was given with, so an override with its own rate does not take the rule's burst.
    pub fn inheriting(&self, rule: &Self) -> Self {
        Self {
            rate: self.rate.or(rule.rate),
            burst: self.burst.or(rule.burst.filter(|_| self.rate.is_none())),
            bandwidth: self.bandwidth.or(rule.bandwidth),
            bandwidth_burst: (self.bandwidth_burst)
                .or(rule.bandwidth_burst.filter(|_| self.bandwidth.is_none())),
            algorithm: self.algorithm.or(rule.algorithm),
        }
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
