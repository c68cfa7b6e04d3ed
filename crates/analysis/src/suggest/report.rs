//! The suggested limits, and the measurements behind them.

use ipnet::Ipv6Net;
use itertools::Itertools;
use ratelimit_policy::value::Source;
use serde::Serialize;

use super::services::Service;
use crate::recording::Summary;

#[derive(Serialize)]
pub struct Suggestion {
    pub interfaces: Vec<String>,
    pub nat64_prefixes: Vec<Ipv6Net>,
    pub services: Vec<Advice>,
    /// Packets that no suggested rule matches.
    pub uncovered: u64,
    /// One source in this many was watched.
    pub sampling: u64,
    /// The lightest sources are missing from the counts and spreads.
    pub too_many_sources: bool,
    pub capture: Summary,
}

/// The measurements of one service, and the limits that follow. Rates are per second.
#[derive(Serialize)]
pub struct Advice {
    #[serde(skip)]
    pub service: Service,
    pub rule: String,
    pub sources: usize,
    pub one_packet_sources: usize,
    /// The packets in each source's busiest second.
    pub peaks: Spread,
    /// The burst that each source needs at `rate`.
    pub bursts: Spread,
    /// The packets of all ordinary sources together, in their busiest second.
    pub ordinary_together: u64,
    /// The most new sources in a second.
    pub newcomers: u64,
    pub rate: u64,
    pub burst: u64,
    pub total: u64,
    pub new_sources: u64,
    /// Every source that would lose packets.
    pub outliers: Vec<Outlier>,
}

#[derive(Serialize)]
pub struct Spread {
    pub median: u64,
    pub p90: u64,
    pub p99: u64,
    pub max: u64,
}

#[derive(Serialize)]
pub struct Outlier {
    pub source: Source,
    pub packets: u64,
    pub peak: u32,
}

impl Spread {
    pub fn of(values: impl Iterator<Item = u64>) -> Self {
        let values = values.sorted_unstable().collect_vec();
        let [median, p90, p99, max] = [50, 90, 99, 100].map(|percent| {
            let rank = (values.len() * percent).div_ceil(100);
            values[..rank].last().copied().unwrap_or(0)
        });
        Self { median, p90, p99, max }
    }
}
