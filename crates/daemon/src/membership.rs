//! Enforces the fleet's limits, entries and bans on this host, and shares this host's bans.

use std::{collections::HashSet, sync::Arc};

use anyhow::Result;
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
use tokio::sync::{Mutex, watch};
use tracing::{info, warn};

use crate::{
    enforcer::{Change, Enforcer},
    fleet::{BanChanges, FleetLink, Remote, View},
    memory,
    samples::Samples,
};

pub struct Membership {
    /// `None` without `[fleet]`.
    link: Option<FleetLink>,
    latest: watch::Sender<Arc<View>>,
    in_force: Arc<View>,
    samples: Option<Samples>,
    /// Held during a `--fleet` command, so that this host's commands do not conflict on the server.
    pub commanding: Arc<Mutex<()>>,
}

impl Membership {
    /// Starts with the entries that were stored, so that the first policy has them.
    pub fn new(config: &Config, instance: &Instance) -> Result<Self> {
        let mut membership = Self {
            link: None,
            latest: watch::Sender::default(),
            in_force: Arc::default(),
            samples: None,
            commanding: Arc::default(),
        };
        membership.join(config.fleet.as_ref(), instance)?;
        membership.in_force = Arc::new(membership.latest.borrow().without_bans());
        Ok(membership)
    }

    /// Joins, changes or leaves the fleet, if `config` differs from the one in use.
    pub fn join(&mut self, config: Option<&FleetConfig>, instance: &Instance) -> Result<()> {
        if config == self.remote().map(|remote| &*remote.config) {
            return Ok(());
        }
        self.link = None;
        let Some(config) = config else {
            self.latest.send_replace(Arc::default());
            return Ok(());
        };
        self.link = Some(FleetLink::start(config, instance, self.latest.clone())?);
        Ok(())
    }

    /// The fleet's limits, allows and denies that the policy is to have.
    pub fn changes(&self) -> Arc<Changes> {
        self.in_force.usable.clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<View>> {
        self.latest.subscribe()
    }

    pub fn status(&self) -> Option<LinkStatus> {
        self.remote().map(Remote::status)
    }

    /// Adds the host and rule that made `ban`, if it came from the fleet.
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

    pub fn remote(&self) -> Option<&Remote> {
        self.link.as_ref().map(|link| &link.remote)
    }

    pub fn share_ban(&self, config: &Config, ban: &Ban) {
        if let (Some(remote), Some(rule)) = (self.remote(), &ban.rule)
            && !ban.dry
            && shares_bans_of(config, rule)
        {
            remote.share_ban(ban.source.into(), rule, ban.until);
        }
    }

    /// The fleet's denies and bans that this host does not enforce, apart from those in the
    /// policy's own listing.
    pub fn ignored(&self, enforcer: &Enforcer) -> Vec<String> {
        let (view, now, objection) = (&self.in_force, clock::now(), self.objections(enforcer));
        let bans = (view.banned(now))
            .filter_map(|source| Some(format!("ban {source} (fleet): {}", objection(source)?)));
        view.ignored(now).chain(bans).collect()
    }

    /// Gives the reason, if there is one, why this host ignores a fleet deny or ban of a source.
    pub fn objections(&self, enforcer: &Enforcer) -> impl Fn(Source) -> Option<String> + use<> {
        let (own, view) = (OwnAddresses::of(enforcer.host()), self.latest.borrow().clone());
        move |source| own.objection(source.into()).or_else(|| view.objection(source))
    }

    /// Puts the fleet's latest state in force. If only bans have changed, the policy is not
    /// compiled again.
    pub fn follow(&mut self, enforcer: &mut Enforcer) -> Result<()> {
        let (view, now) = (self.latest.borrow().clone(), clock::now());
        let changed = !Arc::ptr_eq(&view.usable, &self.in_force.usable);
        if changed {
            enforcer.commit(Change { fleet: Some(view.usable.clone()), ..Change::default() })?;
        }
        if Arc::ptr_eq(&view, &self.in_force) {
            return Ok(());
        }
        let bans = view.bans_since(&self.in_force, now);
        self.follow_bans(enforcer, bans)?;
        self.in_force = view;
        if changed {
            let changes = enforcer.inputs().fleet;
            let (limits, entries) = (changes.settings(now).count(), changes.entries(now).count());
            info!("from the fleet: {limits} limits, {entries} allows and denies");
            if let [first, rest @ ..] = &enforcer.overflow()[..] {
                warn!("{} limits are not in force, starting with {first}", rest.len() + 1);
            }
            memory::give_back();
        }
        Ok(())
    }

    fn follow_bans(
        &self,
        enforcer: &mut Enforcer,
        BanChanges { mut imposed, mut lifted }: BanChanges,
    ) -> Result<()> {
        let objection = self.objections(enforcer);
        imposed.retain(|(source, _)| objection((*source).into()).is_none());
        if !lifted.is_empty() {
            // The fleet cannot lift a ban that this host made and did not share.
            let private = |ban: &Ban| {
                ban.rule.as_ref().is_some_and(|it| !shares_bans_of(enforcer.config(), it))
            };
            let bans = enforcer.filter.bans().all()?.into_iter();
            let private: HashSet<_> = bans.filter(private).map(|ban| ban.source).collect();
            lifted.retain(|source| !private.contains(source));
        }
        if imposed.is_empty() && lifted.is_empty() {
            return Ok(());
        }
        let bans = enforcer.filter.bans();
        lifted.into_iter().try_for_each(|network| bans.lift(network))?;
        imposed.into_iter().try_for_each(|(network, until)| bans.impose(network, until))
    }

    pub fn report(&mut self, enforcer: &Enforcer) -> Result<()> {
        let Some(remote) = self.remote().cloned() else { return Ok(()) };
        let counters = enforcer.filter.counters()?;
        let samples = self.samples.get_or_insert_with(|| Samples::new(counters.clone()));
        let (earlier, interval) = samples.baseline(&counters);
        let interfaces = enforcer.attachments.status()?.into_iter();
        let attached = interfaces.filter(|it| it.state == InterfaceState::Attached);
        remote.report(HostReport {
            name: remote.name(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            interfaces: attached.map(|it| it.name).collect(),
            dry_run: enforcer.config().dry_run,
            counters: snapshot::stats(Stats::default(), &counters, earlier, interval).all,
        });
        Ok(())
    }
}

fn shares_bans_of(config: &Config, name: &str) -> bool {
    let mut rules = config.rules.iter().map(|it| &it.rule);
    rules.any(|it| it.name == name && !it.dry_run && it.ban.is_some_and(|ban| ban.fleet))
}
