//! Runs a capture through the real program, which is attached to nothing.

mod batch;
mod report;
mod tally;

use std::{mem, sync::mpsc, thread, time::Duration};

use anyhow::Result;

pub use self::report::Replay;
use self::{batch::Batch, tally::Tally};
use crate::{
    config::Config,
    kernel::{Arrival, Simulation},
    lists::{self, Occasion},
    policy::{HostFacts, Inputs},
    recording::{self, ETHERNET_LEN, Recording},
    report::Stats,
    store::Changes,
};

const QUEUED_BATCHES: usize = 8;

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
    // Judging a packet takes about as long as reading it, so the two get a thread each.
    let capture = thread::scope(|scope| {
        let (sender, batches) = mpsc::sync_channel::<Batch>(QUEUED_BATCHES);
        let judge = scope.spawn(|| -> Result<()> {
            for batch in batches {
                let (sources, arrivals): (Vec<_>, Vec<_>) = batch.iter().unzip();
                for (source, judgement) in sources.into_iter().zip(simulation.judge(&arrivals)?) {
                    tally.add(source, judgement);
                }
            }
            Ok(())
        });
        let mut batch = Batch::default();
        let capture = recording.play("Replaying", |received| {
            let arrival = Arrival {
                frame: &received.packet.frame,
                frame_len: received.len.saturating_add(ETHERNET_LEN as u32),
                at: received.at,
                own_connection: received.reply,
            };
            batch.push(received.packet.headers.source, arrival);
            if batch.is_full() {
                sender.send(mem::take(&mut batch))?;
            }
            Ok(())
        });
        // Sending fails only if the judge has, and its error is the one to report.
        let _ = sender.send(batch);
        drop(sender);
        judge.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        capture
    })?;

    let stats = Stats::new(policy.rules.iter().map(|rule| &rule.name), []).with(
        &simulation.filter.counters()?,
        &[],
        Duration::from_secs_f64(capture.seconds),
    );
    let (sources, census) = tally.finish(count);
    Ok(Replay { stats, sources, census, capture })
}
