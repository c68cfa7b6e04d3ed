//! Follows the host's addresses and gateways as they change.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ratelimit_dataplane::{host::Notifications, kernel::LoadedLists};
use ratelimit_policy::{clock, lists, lists::Occasion, resolve::Inputs};
use tokio::time::sleep;
use tracing::{error, info};

use super::{Handle, gateways::host_facts, handle::in_background, logging};

pub async fn follow(handle: Handle, notifications: Notifications) -> Result<()> {
    loop {
        notifications.changed().await.context("cannot watch the addresses")?;
        let start = Instant::now();
        if let Err(cause) = handle.refresh_host().await {
            error!("cannot follow the host's addresses; `reload` does: {cause:#}");
        }
        // On a router the routes never stop changing.
        sleep((start.elapsed() * 4).min(Duration::from_secs(10))).await;
    }
}

impl Handle {
    /// Makes what the deny files leave out, and who is never banned, fit the host as it is now.
    async fn refresh_host(&self) -> Result<()> {
        let _turn = self.loading.lock().await;
        let known = self.with(|it| {
            Ok((it.host.clone(), it.config.clone(), it.lists.clone(), it.launch.clone()))
        });
        let (known, config, reports, launch) = known.await?;
        let (in_force, instance) = (config.clone(), launch.instance.clone());
        let host = in_background(move || host_facts(&in_force, &instance)).await?;
        if host == known {
            return Ok(());
        }
        let (facts, copies) = (host.clone(), launch.instance.list_copies());
        let rebuilt = in_background(move || {
            if config.deny.files.is_empty() {
                return Ok(None);
            }
            let loaded = lists::load(&config, &facts, Occasion::Rebuild(&copies, &reports))?;
            Ok(Some((LoadedLists::new(&loaded.lists)?, loaded.reports)))
        });
        let (tables, reports) = rebuilt.await?.unzip();
        self.with(move |daemon| {
            let policy = Inputs { host: &host, ..daemon.inputs() }.policy(clock::now());
            let prepared = daemon.filter.prepare_loaded(&policy, tables)?;
            daemon.filter.apply(prepared)?;
            daemon.host = host;
            if let Some(reports) = reports {
                for list in reports.iter().filter(|list| !daemon.lists.contains(list)) {
                    info!("the host's addresses changed: {}", logging::one_line(list));
                }
                daemon.lists = reports;
            }
            Ok(())
        })
        .await
    }
}
