//! The reports on the daemon's state: `status`, `stats`, `list`, `explain` and the metrics.

use std::{net::IpAddr, process, time::Duration};

use anyhow::Result;
use ratelimit_api::report::{DaemonStatus, Explanation, FloodRow, PolicyReport, Stats, Status};
use ratelimit_dataplane::{kernel::Flood, snapshot};
use ratelimit_policy::{
    clock,
    lists::{ListReport, ListRole},
    model::{Access, Listing},
};

use crate::{metrics::Snapshot, state::Daemon};

pub fn stats(daemon: &mut Daemon) -> Result<Stats> {
    let counters = daemon.enforcer.filter.counters()?;
    let (earlier, interval) = daemon.samples.baseline(&counters);
    let rules = daemon.enforcer.config().rules.iter().map(|it| &it.rule.name);
    Ok(snapshot::stats(
        Stats::new(rules, &daemon.enforcer.config().interfaces),
        &counters,
        earlier,
        interval,
    )
    .with_established_drops(daemon.enforcer.filter.established_drops()))
}

pub fn status(daemon: &Daemon, listing: &Listing) -> Result<Status> {
    let now = clock::now();
    let table = daemon.enforcer.filter.reader().table_use()?;
    let without_room = daemon.enforcer.filter.floods().rules_without_room().into_iter().map(|rule| {
        format!(
            "the table is full of sources that are still being limited, so rule {rule} refuses new \
             ones; raise max_sources, or lower its new_sources"
        )
    });
    let floods =
        daemon.enforcer.filter.floods().current().into_iter().map(|Flood { rule, since }| {
            FloodRow { rule, seconds: Duration::from_nanos(since.until(now)).as_secs() }
        });
    let reload = daemon.reload_failure.iter().map(|why| format!("the last reload failed: {why}"));
    let inputs = (daemon.lists.iter().flat_map(ListReport::warnings))
        .chain(reload)
        .chain(daemon.spool.failure.clone());
    let ignored = not_in_force(&listing.ignored);
    Ok(Status {
        instance: daemon.launch.instance.to_string(),
        daemon: Some(DaemonStatus {
            pid: process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            uptime_seconds: daemon.started.elapsed().as_secs(),
            config: daemon.enforcer.config().path.clone(),
            dry_run: daemon.enforcer.config().dry_run,
            nat64_prefixes: daemon.enforcer.config().nat64_prefixes.clone(),
            restricts: table.bans > 0 || restricts(daemon, listing),
        }),
        interfaces: daemon.enforcer.attachments.status()?,
        table: Some(table),
        floods: floods.collect(),
        fleet: daemon.fleet.status(),
        warnings: without_room
            .chain(daemon.enforcer.attachments.warnings()?)
            .chain(inputs)
            .chain(daemon.enforcer.storage.warnings())
            .chain(ignored)
            .collect(),
    })
}

pub fn policy(daemon: &Daemon) -> Result<PolicyReport> {
    let bans = daemon.enforcer.filter.bans().all()?;
    let bans = bans.into_iter().map(|ban| daemon.fleet.attribute(ban.into()));
    Ok(PolicyReport {
        listing: listing(daemon),
        lists: daemon.lists.clone(),
        bans: bans.collect(),
        dry_run: daemon.enforcer.config().dry_run,
    })
}

pub fn explain(daemon: &Daemon, address: IpAddr) -> Result<Explanation> {
    let address = address.to_canonical();
    let (seen, listing) = (daemon.enforcer.filter.explain(address)?, daemon.enforcer.listing());
    let it = snapshot::explanation(
        address,
        seen,
        listing,
        &daemon.lists,
        daemon.enforcer.config().dry_run,
    );
    let ban = it.ban.map(|ban| daemon.fleet.attribute(ban));
    Ok(Explanation { ban, location: daemon.geo.locate(address), ..it })
}

pub fn listing(daemon: &Daemon) -> Listing {
    let mut listing = daemon.enforcer.listing();
    listing.ignored.extend(daemon.fleet.ignored(&daemon.enforcer));
    listing
}

/// Whether anything in the policy can drop a packet. A dry run of the whole policy is ignored.
pub fn restricts(daemon: &Daemon, listing: &Listing) -> bool {
    listing.rules.iter().any(|rule| !rule.dry_run && rule.drops())
        || listing.overrides.iter().any(|it| it.limit.is_limiting())
        || listing.entries.iter().any(|it| it.access == Access::Deny)
        || daemon.lists.iter().any(|it| matches!(it.role, ListRole::Deny { .. }))
}

pub fn metrics(daemon: &Daemon) -> Result<Snapshot> {
    let listing = daemon.enforcer.listing();
    let (counters, status) = (daemon.enforcer.filter.counters()?, status(daemon, &listing)?);
    let established_drops = daemon.enforcer.filter.established_drops();
    Ok(Snapshot { counters, established_drops, status, rules: listing.rules })
}

/// Names the first of the settings that are not in force. `list` names them all.
pub fn not_in_force(ignored: &[String]) -> impl Iterator<Item = String> {
    const NAMED: usize = 20;
    let more =
        (ignored.len() > NAMED).then(|| format!("{} more; see `list`", ignored.len() - NAMED));
    ignored.iter().take(NAMED).cloned().chain(more).map(|what| format!("not in force: {what}"))
}
