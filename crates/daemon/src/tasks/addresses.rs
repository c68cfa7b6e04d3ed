//! Follows the host's addresses and gateways as they change.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use ratelimit_dataplane::{host::Notifications, kernel::LoadedLists};
use ratelimit_policy::lists::{self, Occasion};
use tokio::time::sleep;
use tracing::{error, info};

use crate::{
    enforcer::Change,
    gateways::host_facts,
    handle::{Handle, in_background},
    logging,
};

pub async fn follow(handle: Handle, notifications: Notifications) -> Result<()> {
    loop {
        notifications.changed().await.context("cannot watch the addresses")?;
        let start = Instant::now();
        if let Err(cause) = refresh_host(&handle).await {
            error!("cannot follow the host's addresses; `reload` does: {cause:#}");
        }
        // On a router the routes never stop changing, so this bounds the CPU time spent here.
        sleep((start.elapsed() * 4).min(Duration::from_secs(10))).await;
    }
}

/// Deny files and bans never cover the host's own addresses or gateways, so both depend on them.
async fn refresh_host(handle: &Handle) -> Result<()> {
    let _turn = handle.loading.lock().await;
    let known = handle.with(|it| {
        Ok((
            it.enforcer.host().clone(),
            it.enforcer.config().clone(),
            it.lists.clone(),
            it.launch.clone(),
        ))
    });
    let (known, config, reports, launch) = known.await?;
    let (in_force, instance) = (config.clone(), launch.instance.clone());
    let host = in_background(move || host_facts(&in_force, &instance)).await?;
    if host == known {
        return Ok(());
    }
    let (facts, copies) = (host.clone(), launch.instance.list_copies());
    let rebuilt = in_background(move || {
        if !config.deny.is_downloaded() {
            return Ok(None);
        }
        let loaded = lists::load(&config, &facts, Occasion::Rebuild(&copies, &reports))?;
        Ok(Some((Arc::new(LoadedLists::new(&loaded.lists)?), loaded.reports)))
    });
    let (tables, reports) = rebuilt.await?.unzip();
    handle
        .with(move |daemon| {
            daemon.enforcer.commit(Change {
                host: Some(host),
                lists: tables,
                ..Change::default()
            })?;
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
