//! Gives each distinct quota one meter.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use foldhash::HashMap;
use ratelimit_common::{
    meter::{self, Meter},
    policy::{MAX_METERS, MeterId},
    time::SECOND,
};
use ratelimit_policy::{clock::nanos, model::Quota, value::Algorithm};

use super::Target;

pub struct MeterTable {
    target: Target,
    meters: Vec<Meter>,
    ids: HashMap<Quota, MeterId>,
}

impl MeterTable {
    pub fn new(target: Target) -> Self {
        Self { target, meters: vec![Meter::zeroed()], ids: HashMap::default() }
    }

    pub fn id(&mut self, quota: Option<Quota>) -> Result<MeterId> {
        let Some(quota) = quota else { return Ok(MeterId::NONE) };
        if let Some(&id) = self.ids.get(&quota) {
            return Ok(id);
        }
        ensure!(
            self.meters.len() < MAX_METERS,
            "there are more than {} different limits; give some overrides the same one",
            MAX_METERS - 1
        );
        let id = MeterId(self.meters.len() as u16);
        let Quota { count, period, burst, .. } = quota;
        let algorithm = algorithm(quota.algorithm);
        let tick = nanos(self.target.tick);
        let meter = Meter::new(algorithm, count, nanos(period), burst, tick);
        self.meters.push(meter.with_batches(self.target.cpus, tick));
        self.ids.insert(quota, id);
        Ok(id)
    }

    pub fn all(&self) -> &[Meter] {
        &self.meters
    }
}

/// A token bucket for one of the program's own budgets.
pub fn per_second(count: u64, burst: u64, tick: Duration) -> Meter {
    Meter::new(meter::Algorithm::TOKEN_BUCKET, count, SECOND, burst, nanos(tick))
}

pub fn algorithm(algorithm: Algorithm) -> meter::Algorithm {
    match algorithm {
        Algorithm::TokenBucket => meter::Algorithm::TOKEN_BUCKET,
        Algorithm::LeakyBucket => meter::Algorithm::LEAKY_BUCKET,
        Algorithm::FixedWindow => meter::Algorithm::FIXED_WINDOW,
        Algorithm::SlidingWindow => meter::Algorithm::SLIDING_WINDOW,
    }
}
