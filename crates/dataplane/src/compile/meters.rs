//! Gives each distinct quota one meter.

use std::{fmt, time::Duration};

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use ipnet::IpNet;
use ratelimit_common::{
    flow::Fragments,
    meter::{self, LeaseSize, Meter, Unit},
    policy::{MAX_LIMITS, MAX_METERS, MAX_OVERRIDE_CHAIN, MeterId, PHASES},
    time::SECOND,
};
use ratelimit_policy::{
    clock::nanos,
    model::{LARGEST_PACKET, Limits, Quota, Rule},
    value::Algorithm,
};

use super::Platform;

/// What a meter is for, which decides how it is divided into leases.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum MeterRole {
    Packets,
    Bytes,
    Network,
    Total,
    /// A budget or a ban's threshold.
    Internal,
}

/// Why the filter cannot take a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoRoom {
    Limits,
    Chain(IpNet),
}

impl fmt::Display for NoRoom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Limits => write!(
                f,
                "there are more than {MAX_LIMITS} different limits; give some overrides the same one"
            ),
            Self::Chain(source) => {
                write!(f, "more than {MAX_OVERRIDE_CHAIN} overrides bear on {source}; remove some")
            }
        }
    }
}

impl std::error::Error for NoRoom {}

pub struct MeterTable {
    platform: Platform,
    meters: Vec<Meter>,
    /// By meter.
    longest_refill_times: Vec<u64>,
    ids: HashMap<(Quota, MeterRole), MeterId>,
    quotas: HashSet<Quota>,
    /// By unit.
    pub uses_sliding_window: [bool; 2],
}

impl MeterTable {
    pub fn new(platform: Platform) -> Self {
        let (meters, longest_refill_times) = (vec![Meter::unlimited()], vec![0]);
        let (ids, quotas, uses_sliding_window) = Default::default();
        Self { platform, meters, longest_refill_times, ids, quotas, uses_sliding_window }
    }

    pub fn id(&mut self, quota: Option<Quota>, role: MeterRole) -> Result<MeterId> {
        let Some(quota) = quota else { return Ok(MeterId::NONE) };
        if let Some(&id) = self.ids.get(&(quota, role)) {
            return Ok(id);
        }
        self.quotas.insert(quota);
        let fits = self.quotas.len() <= MAX_LIMITS && self.meters.len() < MAX_METERS;
        ensure!(fits, NoRoom::Limits);
        let (unit, largest) = match role {
            MeterRole::Bytes => (Unit::Bytes, LARGEST_PACKET as u32),
            _ => (Unit::Packets, Fragments::MOST),
        };
        self.uses_sliding_window[unit as usize] |= quota.algorithm == Algorithm::SlidingWindow;
        let (id, meter) = (MeterId(self.meters.len() as u16), self.meter(quota, role));
        self.meters.push(meter);
        self.longest_refill_times.push(meter.longest_refill_time(largest));
        self.ids.insert((quota, role), id);
        Ok(id)
    }

    /// What each meter was made for.
    pub fn into_keys(self) -> impl Iterator<Item = (Quota, MeterRole)> {
        self.ids.into_keys()
    }

    pub fn all(&self) -> &[Meter] {
        &self.meters
    }

    pub fn longest_refill_time(&self, ids: impl IntoIterator<Item = MeterId>) -> u64 {
        ids.into_iter().map(|id| self.longest_refill_times[usize::from(id.0)]).max().unwrap_or(0)
    }

    fn meter(&self, quota: Quota, role: MeterRole) -> Meter {
        let (Quota { count, burst, .. }, period) = (quota, nanos(quota.period));
        let mut meter =
            Meter::new(algorithm(quota.algorithm), count, period, burst, nanos(self.platform.tick));
        // A source's packets mostly reach one CPU. A network's reach all, and a total has two
        // entries on each.
        let (holders, most) = match role {
            MeterRole::Packets => (1, LeaseSize::MOST_PACKETS),
            MeterRole::Bytes => (1, LeaseSize::MOST_BYTES),
            MeterRole::Network => (self.platform.cpus, LeaseSize::MOST_PACKETS),
            MeterRole::Total => (2 * self.platform.cpus, LeaseSize::MOST_PACKETS),
            MeterRole::Internal => return meter,
        };
        meter.lease = LeaseSize::new(&meter, count, period, holders, most);
        meter
    }
}

/// A token bucket for one of the program's own budgets.
pub fn per_second(count: u64, burst: u64, tick: Duration) -> Meter {
    Meter::new(meter::Algorithm::TOKEN_BUCKET, count, SECOND, burst, nanos(tick))
}

fn algorithm(algorithm: Algorithm) -> meter::Algorithm {
    match algorithm {
        Algorithm::TokenBucket => meter::Algorithm::TOKEN_BUCKET,
        Algorithm::LeakyBucket => meter::Algorithm::LEAKY_BUCKET,
        Algorithm::FixedWindow => meter::Algorithm::FIXED_WINDOW,
        Algorithm::SlidingWindow => meter::Algorithm::SLIDING_WINDOW,
    }
}

/// The limits of each phase. One that the rule does not have repeats the permanent limits.
pub fn phases(rule: &Rule) -> [Limits; PHASES] {
    std::array::from_fn(|phase| rule.timed.get(phase).map_or(rule.limits, |(limits, _)| *limits))
}
