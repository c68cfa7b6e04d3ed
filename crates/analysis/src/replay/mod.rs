//! Runs a capture through the real XDP program, without attaching it to an interface.

mod batch;
mod pipeline;
mod report;
mod tally;

use std::{thread, time::Duration};

use anyhow::Result;
use ratelimit_api::report::Stats;
use ratelimit_dataplane::{kernel::Simulation, snapshot};
use ratelimit_policy::{
    config::Config,
    lists::{self, Occasion},
    model::HostFacts,
    resolve::Inputs,
    store::Changes,
};

pub use self::report::Replay;
use self::{pipeline::join, tally::VerdictCounts};
use crate::recording::{self, Recording};

/// Reports on the `count` sources with the most drops.
pub fn replay(
    open: impl FnOnce() -> Result<Recording>,
    config: &Config,
    count: usize,
) -> Result<Replay> {
    // Opening reads the whole capture to find the host. The kernel verifies the program meanwhile.
    let (recording, simulation) = thread::scope(|scope| {
        let loading = scope.spawn(|| Simulation::new(config.max_sources, Simulation::MACHINE));
        (open(), join(loading))
    });
    let (recording, mut simulation) = (recording?, simulation?);
    let host = HostFacts {
        addresses: recording.host().iter().map(|source| source.net().addr()).collect(),
        gateways: Vec::new(),
        tunnel_peers: Vec::new(),
    };
    let none = Changes::default();
    let policy =
        Inputs { config, fleet: &none, local: &none, host: &host }.policy(recording::START);
    simulation.apply(&policy, Some(&lists::load(config, &host, Occasion::Check)?.lists))?;

    let mut tally = VerdictCounts::new(&policy);
    let capture = pipeline::run(&recording, &mut simulation, &mut tally)?;
    let stats = snapshot::stats(
        Stats::new(policy.rules.iter().map(|rule| &rule.name), []),
        &simulation.filter.counters()?,
        &[],
        Duration::from_secs_f64(capture.seconds),
    );
    let stats = stats.with_established_drops(simulation.filter.established_drops());
    let (sources, completeness) = tally.finish(count);
    Ok(Replay { stats, sources, completeness, capture })
}
