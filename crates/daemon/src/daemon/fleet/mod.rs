//! The daemon as a member of a fleet: enforces what the fleet decides, and shares its own bans.

mod commands;

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Error, Result};
use ratelimit_api::{
    paths::Instance,
    report::{BanRow, HostReport, InterfaceState, LinkStatus, Stats},
};
use ratelimit_dataplane::{kernel::Ban, snapshot};
use ratelimit_policy::{
    clock,
    config::{Config, FleetConfig},
    model::OwnAddresses,
    store::Changes,
    value::{Source, printable},
};
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};
use tracing::{error, info, warn};

use super::{Daemon, Handle, memory, snapshots::Samples};
use crate::fleet::{BanChanges, Link, Remote, View};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Membership {
    /// `None` without `[fleet]`.
    link: Option<Link>,
    latest: watch::Sender<Arc<View>>,
    in_force: Arc<View>,
    /// The part of `in_force` that is in the policy.
    pub changes: Arc<Changes>,
    /// Why that lacks the overrides, if it does.
    overflow: Option<String>,
    samples: Option<Samples>,
    /// Held during a command, so that those of one host do not get in each other's way.
    commanding: Arc<Mutex<()>>,
}

impl Membership {
    /// Starts with the entries that were stored, so that the first policy has them.
    pub fn new(config: &Config, instance: &Instance) -> Result<Self> {
        let mut membership = Self {
            link: None,
            latest: watch::Sender::default(),
            in_force: Arc::default(),
            changes: Arc::default(),
            overflow: None,
            samples: None,
            commanding: Arc::default(),
        };
        membership.join(config.fleet.as_ref(), instance)?;
        membership.in_force = Arc::new(membership.latest.borrow().without_bans());
        membership.changes = membership.in_force.usable.clone();
        Ok(membership)
    }

    /// Overrides are all that the fleet can have too many of for a host, and they must not keep
    /// its other entries out. Fails with `cause` if there are none.
    pub fn leave_out_overrides(&mut self, cause: Error) -> Result<()> {
        let now = clock::now();
        let (rules, overrides): (Vec<_>, Vec<_>) =
            self.changes.settings(now).partition(|it| it.0.source().is_none());
        if overrides.is_empty() {
            return Err(cause);
        }
        let entries = self.changes.entries(now).map(|(key, until)| (key.clone(), until));
        self.changes = Arc::new(Changes::of(&rules, entries));
        self.overflow = Some(format!("the fleet's overrides: {cause:#}"));
        Ok(())
    }

    /// Leaves the fleet that it is in for that of `config`, if they differ.
    fn join(&mut self, config: Option<&FleetConfig>, instance: &Instance) -> Result<()> {
        if config == self.remote().map(|remote| &*remote.config) {
            return Ok(());
        }
        self.link = None;
        let Some(config) = config else {
            self.latest.send_replace(Arc::default());
            return Ok(());
        };
        self.link = Some(Link::start(config, instance, self.latest.clone())?);
        Ok(())
    }

    pub fn status(&self) -> Option<LinkStatus> {
        self.remote().map(Remote::status)
    }

    /// Says who made `ban`, if the fleet shares it.
    pub fn attribute(&self, ban: BanRow) -> BanRow {
        match self.in_force.ban(ban.source, clock::now()) {
            Some(shared) => BanRow {
                rule: Some(printable(&shared.rule)),
                shared_by: Some(printable(&shared.host)),
                ..ban
            },
            None => ban,
        }
    }

    fn remote(&self) -> Option<&Remote> {
        self.link.as_ref().map(|link| &link.remote)
    }
}

impl Daemon {
    /// Follows a reloaded `[fleet]`.
    pub(super) fn join_fleet(&mut self) -> Result<()> {
        self.fleet.join(self.config.fleet.as_ref(), &self.launch.instance)?;
        self.follow_fleet()
    }

    pub(super) fn share_ban(&self, ban: &Ban) {
        if let (Some(remote), Some(rule)) = (self.fleet.remote(), &ban.rule)
            && !ban.dry
            && self.shares_bans_of(rule)
        {
            remote.share_ban(ban.source.into(), rule, ban.until);
        }
    }

    /// The fleet's denies and bans that are left out here, besides those that a listing names.
    pub(super) fn ignored_of_fleet(&self) -> Vec<String> {
        let (view, now, objection) = (&self.fleet.in_force, clock::now(), self.objections());
        let bans = (view.banned(now))
            .filter_map(|source| Some(format!("ban {source} (fleet): {}", objection(source)?)));
        view.ignored(now).chain(bans).chain(self.fleet.overflow.clone()).collect()
    }

    /// Says why the fleet cannot have a source dropped here, if so.
    fn objections(&self) -> impl Fn(Source) -> Option<String> + use<> {
        let (own, view) = (OwnAddresses::of(&self.host), self.fleet.latest.borrow().clone());
        move |source| own.objection(source.into()).or_else(|| view.objection(source))
    }

    fn shares_bans_of(&self, name: &str) -> bool {
        let mut rules = self.config.rules.iter().map(|it| &it.rule);
        rules.any(|it| it.name == name && !it.dry_run && it.ban.is_some_and(|ban| ban.fleet))
    }

    /// Puts the latest view in force. Bans go straight to the kernel's map, and cost no compiling.
    fn follow_fleet(&mut self) -> Result<()> {
        let (view, now) = (self.fleet.latest.borrow().clone(), clock::now());
        let changed = !Arc::ptr_eq(&view.usable, &self.fleet.in_force.usable);
        if changed {
            (self.fleet.changes, self.fleet.overflow) = (view.usable.clone(), None);
            let prepare = |it: &mut Self| it.filter.prepare(&it.inputs().policy(now), None);
            let prepared = prepare(self).or_else(|cause| {
                self.fleet.leave_out_overrides(cause)?;
                prepare(self)
            })?;
            self.filter.apply(prepared)?;
        }
        if Arc::ptr_eq(&view, &self.fleet.in_force) {
            return Ok(());
        }
        let bans = view.bans_since(&self.fleet.in_force, now);
        self.follow_bans(bans)?;
        self.fleet.in_force = view;
        if changed {
            let changes = &self.fleet.changes;
            let (limits, entries) = (changes.settings(now).count(), changes.entries(now).count());
            info!("from the fleet: {limits} limits, {entries} allows and denies");
            self.fleet.overflow.iter().for_each(|what| warn!("not in force: {what}"));
            memory::give_back();
        }
        Ok(())
    }

    fn follow_bans(&mut self, BanChanges { mut imposed, mut lifted }: BanChanges) -> Result<()> {
        let objection = self.objections();
        imposed.retain(|(source, _)| objection((*source).into()).is_none());
        if !lifted.is_empty() {
            // A ban by a rule that shares none is this host's own affair.
            let private = |ban: &Ban| ban.rule.as_ref().is_some_and(|it| !self.shares_bans_of(it));
            let bans = self.filter.bans()?.into_iter();
            let private: HashSet<_> = bans.filter(private).map(|ban| ban.source).collect();
            lifted.retain(|source| !private.contains(source));
        }
        if imposed.is_empty() && lifted.is_empty() {
            return Ok(());
        }
        self.filter.change_bans(&imposed, &lifted)
    }

    fn report_to_fleet(&mut self) -> Result<()> {
        let Some(remote) = self.fleet.remote().cloned() else { return Ok(()) };
        let counters = self.filter.counters()?;
        let samples = self.fleet.samples.get_or_insert_with(|| Samples::new(counters.clone()));
        let (earlier, interval) = samples.baseline(&counters);
        let interfaces = self.attachments.status()?.into_iter();
        let attached = interfaces.filter(|it| it.state == InterfaceState::Attached);
        remote.report(HostReport {
            name: remote.name(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            interfaces: attached.map(|it| it.name).collect(),
            dry_run: self.config.dry_run,
            counters: snapshot::stats(Stats::default(), &counters, earlier, interval).all,
        });
        Ok(())
    }
}

/// Runs no timer on a host without a fleet.
pub async fn follow(handle: Handle) -> Result<()> {
    let mut views = handle.with(|daemon| Ok(daemon.fleet.latest.subscribe())).await?;
    loop {
        let round = handle.with(|daemon| {
            let start = Instant::now();
            if let Err(cause) = daemon.follow_fleet().and(daemon.report_to_fleet()) {
                error!("cannot follow the fleet: {cause:#}");
            }
            Ok((start.elapsed(), daemon.fleet.link.is_some().then_some(REPORT_INTERVAL)))
        });
        let (took, pause) = round.await?;
        // Changes that come meanwhile are compiled together, and commands get their turn.
        sleep(took).await;
        _ = timeout(pause.unwrap_or(Duration::MAX).saturating_sub(took), views.changed()).await;
    }
}
