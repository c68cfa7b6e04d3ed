//! Logs the bans and floods that the program reports. No timer runs while nothing happens.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use ratelimit_api::report::BanRow;
use ratelimit_dataplane::{
    host::Readiness,
    kernel::{Event, Events},
};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::{
    handle::Handle,
    logging::{LinesLeftOut, TRAFFIC},
    state::Daemon,
};

const FLOOD_POLL: Duration = Duration::from_secs(1);
/// Events are taken in batches, so that a storm of bans cannot hold up commands.
const BATCH: usize = 1024;

pub async fn log_bans_and_floods(handle: Handle, mut events: Events) -> Result<()> {
    let readiness = Readiness::of(&events)?;
    let mut flooded = BTreeSet::new();
    loop {
        let (drained, floods);
        (events, drained, floods) = handle
            .with(move |daemon| {
                let next = || daemon.enforcer.filter.floods().next_event(&mut events);
                let taken = std::iter::from_fn(next).take(BATCH);
                let taken = taken.inspect(|event| log_and_share(daemon, event)).count();
                Ok((events, taken < BATCH, daemon.enforcer.filter.floods().current()))
            })
            .await?;
        let now: BTreeSet<_> = floods.into_iter().map(|flood| flood.rule).collect();
        for rule in now.difference(&flooded) {
            warn!("a flood of new sources has started in rule {rule}");
        }
        for rule in flooded.difference(&now) {
            info!("the flood of new sources in rule {rule} has ended");
        }
        flooded = now;
        if drained {
            tokio::select! {
                arrived = readiness.arrival() => arrived?,
                () = sleep(FLOOD_POLL), if !flooded.is_empty() => {}
            }
        }
    }
}

fn log_and_share(daemon: &Daemon, event: &Event) {
    if let Event::Banned(ban) = event {
        info!(target: TRAFFIC, "{}", BanRow::from(ban.clone()));
        daemon.fleet.share_ban(daemon.enforcer.config(), ban);
    }
}

/// Reports how many lines the log's rate limits have dropped. Lines are dropped only while others
/// are written, so it looks after each line and needs no timer.
pub async fn log_lines_left_out(handle: Handle, left_out: LinesLeftOut) -> Result<()> {
    const PAUSE: Duration = Duration::from_secs(2);
    let in_kernel = || handle.with(|daemon| Ok(daemon.enforcer.filter.lines_left_out()));
    let mut reported = in_kernel().await?;
    loop {
        left_out.line_offered().await;
        sleep(PAUSE).await;
        let total = in_kernel().await? + left_out.count();
        if total > reported {
            warn!("{} lines were left out of this log to bound its rate", total - reported);
            reported = total;
        }
    }
}
