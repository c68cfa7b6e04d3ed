//! The reports that the daemon gives.

use std::{
    mem,
    net::IpAddr,
    process,
    time::{Duration, Instant},
};

use anyhow::Result;
use ratelimit_api::report::{
    DaemonStatus, Explanation, FloodRow, InForce, Ranking, Stats, Status, TableStatus, Top,
};
use ratelimit_dataplane::{
    kernel::{Counter, Flood, TableUse},
    snapshot,
};
use ratelimit_policy::{
    clock,
    lists::ListRole,
    model::{Access, Listing},
};

use super::{Daemon, Handle, handle::in_background};
use crate::metrics::Snapshot;

/// Earlier readings of the counters, to tell rates from. The daemon reads only when it is asked.
pub struct Samples {
    older: (Instant, Vec<Counter>),
    newer: (Instant, Vec<Counter>),
}

impl Samples {
    /// Keeps rates steady when several clients ask in quick succession.
    const SHORTEST_INTERVAL: Duration = Duration::from_millis(400);

    pub fn new(counters: Vec<Counter>) -> Self {
        let sample = (Instant::now(), counters);
        Self { older: sample.clone(), newer: sample }
    }

    /// Notes `counters`, and returns the reading to compare them with and its age.
    pub fn baseline(&mut self, counters: &[Counter]) -> (&[Counter], Duration) {
        if self.newer.0.elapsed() >= Self::SHORTEST_INTERVAL {
            self.older = mem::replace(&mut self.newer, (Instant::now(), counters.to_vec()));
        }
        (&self.older.1, self.older.0.elapsed())
    }
}

impl Daemon {
    pub fn stats(&mut self) -> Result<Stats> {
        let counters = self.filter.counters()?;
        let (earlier, interval) = self.samples.baseline(&counters);
        let rules = self.config.rules.iter().map(|it| &it.rule.name);
        Ok(snapshot::stats(
            Stats::new(rules, &self.config.interfaces),
            &counters,
            earlier,
            interval,
        ))
    }

    pub fn status(&self) -> Result<Status> {
        self.status_with(&self.listing())
    }

    pub(super) fn status_with(&self, listing: &Listing) -> Result<Status> {
        let now = clock::now();
        let TableUse { sources, max_sources, probation, bans } =
            self.filter.reader().table_use()?;
        let floods = self.filter.floods().into_iter().map(|Flood { rule, since }| FloodRow {
            rule,
            seconds: Duration::from_nanos(now.0.saturating_sub(since.0)).as_secs(),
        });
        let stale_lists = self.lists.iter().filter_map(|list| {
            let cause = list.fallback.as_ref()?;
            Some(format!("the last good copy of {} is in use: {cause}", list.name()))
        });
        let ignored = listing.ignored.iter().map(|what| format!("not in force: {what}"));
        Ok(Status {
            instance: self.launch.instance.to_string(),
            daemon: Some(DaemonStatus {
                pid: process::id(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
                uptime_seconds: self.started.elapsed().as_secs(),
                config: self.config.path.clone(),
                dry_run: self.config.dry_run,
                restricts: bans > 0 || self.restricts(listing),
            }),
            interfaces: self.attachments.status()?,
            table: Some(TableStatus { sources, max_sources, probation, bans }),
            floods: floods.collect(),
            fleet: self.fleet.status(),
            warnings: stale_lists.chain(self.store_damage.clone()).chain(ignored).collect(),
        })
    }

    pub fn in_force(&self) -> Result<InForce> {
        let bans = self.filter.bans()?.into_iter().map(|ban| self.fleet.attribute(ban.into()));
        Ok(InForce {
            listing: self.listing(),
            lists: self.lists.clone(),
            bans: bans.collect(),
            dry_run: self.config.dry_run,
        })
    }

    pub fn explain(&self, address: IpAddr) -> Result<Explanation> {
        let address = address.to_canonical();
        let (seen, listing) = (self.filter.explain(address)?, self.inputs().listing(clock::now()));
        let it = snapshot::explanation(address, seen, listing, &self.lists, self.config.dry_run);
        Ok(Explanation { ban: it.ban.map(|ban| self.fleet.attribute(ban)), ..it })
    }

    pub(super) fn listing(&self) -> Listing {
        let mut listing = self.inputs().listing(clock::now());
        listing.ignored.extend(self.ignored_of_fleet());
        listing
    }

    /// Whether anything in force can drop a packet, were this no dry run.
    pub(super) fn restricts(&self, listing: &Listing) -> bool {
        listing.rules.iter().any(|rule| !rule.dry_run && rule.drops())
            || listing.overrides.iter().any(|it| it.limit.is_limiting())
            || listing.entries.iter().any(|it| it.access == Access::Deny)
            || self.lists.iter().any(|it| matches!(it.role, ListRole::Deny { .. }))
    }
}

impl Handle {
    pub(super) async fn metrics(self) -> Result<Snapshot> {
        self.with(|daemon| {
            let listing = daemon.inputs().listing(clock::now());
            let (counters, status) = (daemon.filter.counters()?, daemon.status_with(&listing)?);
            Ok(Snapshot { counters, status, rules: listing.rules })
        })
        .await
    }

    pub async fn top(&self, by: Ranking, count: usize) -> Result<Top> {
        let _turn = self.scanning.lock().await;
        let reader = self.with(|daemon| Ok(daemon.filter.reader())).await?;
        in_background(move || Ok(snapshot::top_of_scan(&reader.sources()?, by, count))).await
    }
}
