//! Puts the fleet's changes in force as they arrive, and reports this host's counters.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::{sleep, timeout};
use tracing::error;

use crate::{handle::Handle, state::Daemon};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// Runs no timer on a host without a fleet.
pub async fn follow(handle: Handle) -> Result<()> {
    let mut views = handle.with(|daemon| Ok(daemon.fleet.subscribe())).await?;
    loop {
        let round = handle.with(|Daemon { fleet, enforcer, .. }| {
            let start = Instant::now();
            if let Err(cause) = fleet.follow(enforcer).and(fleet.report(enforcer)) {
                error!("cannot follow the fleet: {cause:#}");
            }
            Ok((start.elapsed(), fleet.remote().map(|_| REPORT_INTERVAL)))
        });
        let (took, pause) = round.await?;
        // Changes that come meanwhile are compiled together, and commands get their turn.
        sleep(took).await;
        _ = timeout(pause.unwrap_or(Duration::MAX).saturating_sub(took), views.changed()).await;
    }
}
