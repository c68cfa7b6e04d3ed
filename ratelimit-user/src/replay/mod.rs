//! Runs a capture through the real program, which is attached to nothing.

mod report;
mod tally;

use std::time::Duration;

use anyhow::Result;

pub use self::report::Replay;
use self::tally::Tally;
use crate::{
    config::Config,
    kernel::{Arrival, Simulation},
    lists::{self, Occasion},
    policy::{HostFacts, Inputs},
    recording::{self, ETHERNET_LEN, Recording},
    report::Stats,
    store::Changes,
};

/// Reports on the `count` sources with the most drops.
pub fn replay(recording: &Recording, config: &Config, count: usize) -> Result<Replay> {
    let host = HostFacts {
        addresses: recording.host().iter().map(|source| source.net().addr()).collect(),
        gateways: Vec::new(),
        // The capture shows which connections the host opened, from whichever port.
        ephemeral_ports: 1..=u16::MAX,
    };
    let none = Changes::default();
    let policy =
        Inputs { config, fleet: &none, local: &none, host: &host }.policy(recording::START);
    let lists = lists::load(config, &host, Occasion::Check)?.lists;
    let mut simulation = Simulation::new(&policy, &lists, config.max_sources)?;
    drop(lists);

    let mut tally = Tally::new(&policy);
    let capture = recording.play("Replaying", |received| {
        let judgement = simulation.judge(Arrival {
            frame: &received.packet.frame,
            frame_len: received.len.saturating_add(ETHERNET_LEN as u32),
            at: received.at,
            own_connection: received.reply,
        })?;
        tally.add(received.packet.headers.source, judgement);
        Ok(())
    })?;

    let stats = Stats::new(policy.rules.iter().map(|rule| &rule.name), []).with(
        &simulation.filter.counters()?,
        &[],
        Duration::from_secs_f64(capture.seconds),
    );
    let (sources, census) = tally.finish(count);
    Ok(Replay { stats, sources, census, capture })
}
