//! Puts a configuration and its lists in force: at the start, on request, and when the host's
//! addresses change.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use tokio::{signal::unix::Signal, time::sleep};
use tracing::{error, info, warn};

use super::{
    Daemon, Handle, gateways::host_facts, handle::in_background, lifecycle::notify, logging,
    ssh_guard,
};
use crate::{
    clock,
    config::Config,
    control::{Guard, group_id},
    host::{self, Notifications},
    kernel::LoadedLists,
    lists::{self, Occasion},
    policy::{HostFacts, Inputs, ListedRule, Lists},
    report::LoadedConfig,
};

impl Daemon {
    /// Changes nothing unless all of it can be enforced. Returns remarks for the operator.
    pub(super) fn install(
        &mut self,
        config: Arc<Config>,
        host: HostFacts,
        (lists, tables): (&Lists, LoadedLists),
        guard: Guard,
    ) -> Result<Vec<String>> {
        let mut local = self.local.clone();
        let mut notes = local.reconcile(&config, clock::now());
        let inputs = Inputs { config: &config, local: &local, host: &host, ..self.inputs() };
        let policy = inputs.policy(clock::now());
        let prepared = self.filter.prepare_loaded(&policy, Some(tables))?;
        ssh_guard::check(guard, self, &prepared, &policy, Some(lists))?;
        let plan = self.attachments.plan(&config, &mut self.filter)?;
        self.filter.apply(prepared)?;

        // The next start comes to the same result from the old file, so a full disk need not
        // leave the host unprotected.
        if local != self.local {
            notes.extend(self.store.save(&local).err().map(|cause| format!("{cause:#}")));
        }
        (self.config, self.host, self.local) = (config, host, local);
        self.attachments.commit(plan, &mut self.filter)?;
        Ok(notes)
    }

    pub(super) fn log_config(&self, notes: &[String]) {
        let listing = self.inputs().listing(clock::now());
        let Some((default, named)) = listing.rules.split_last() else { return };
        let dry = if self.config.dry_run { "; this is a dry run, which drops nothing" } else { "" };
        info!("default: {}; other rules: {}{dry}", default.limits, named.len());
        for list in &self.lists {
            let troubled = list.fallback.is_some() || list.not_copied.is_some();
            let line = logging::one_line(list);
            if troubled { warn!("{line}") } else { info!("{line}") }
        }
        notes.iter().chain(&listing.ignored).for_each(|note| warn!("{note}"));
        if !self.restricts(&listing) {
            let set = self.launch.instance.command("set --rate 1000");
            warn!("no limit is set, so all traffic passes; set one like this: {set}");
        }
        let limits = |rule: &&ListedRule| rule.drops() && rule.matches == default.matches;
        if let Some(ListedRule { name, .. }) = listing.rules.iter().find(limits)
            && host::forwards()
        {
            warn!(
                "this host forwards packets, and rule {name} matches everything, also the replies \
                 to its containers and to the hosts behind it; to spare them, limit only the \
                 served ports, with rules that name them"
            );
        }
    }

    /// They win over the very flags that the daemon was just given, which can surprise.
    pub(super) fn log_stored_changes(&self) {
        let (now, instance) = (clock::now(), &self.launch.instance);
        let count = self.local.settings(now).count() + self.local.entries(now).count();
        if count > 0 {
            info!(
                "changes from earlier commands are still in force ({count}); {} shows them, and {} \
                 forgets them",
                instance.command("list"),
                instance.command("unset --all")
            );
        }
    }

    /// What `next` changes that a running daemon cannot.
    fn left_for_later(&self, next: &Config) -> Vec<String> {
        let notes = [
            (next.max_sources != self.config.max_sources, "max_sources changes at the next start"),
            (next.mode != self.config.mode, "mode changes after `detach` and another `reload`"),
        ];
        notes.into_iter().filter(|(changed, _)| *changed).map(|(_, note)| note.into()).collect()
    }
}

impl Handle {
    /// Reads the configuration and its lists again. A failure keeps the old policy.
    pub async fn reload(&self, guard: Guard, by: String) -> Result<LoadedConfig> {
        let _turn = self.loading.lock().await;
        let now = NotifyState::monotonic_usec_now()?;
        notify(&[NotifyState::Reloading, now]);
        let result = self.load_and_install(guard, by.clone()).await;
        notify(&[NotifyState::Ready]);
        result.inspect_err(|cause| error!(by, "reload failed: {}", logging::one_line(cause)))
    }

    async fn load_and_install(&self, guard: Guard, by: String) -> Result<LoadedConfig> {
        let (launch, file) =
            self.with(|it| Ok((it.launch.clone(), it.config.path.clone()))).await?;
        let (config, group, host, loaded, tables) = in_background(move || {
            let config = launch.read_config(file.as_deref())?;
            let group = config.group.as_deref().map(group_id).transpose()?;
            let host = host_facts(&config, &launch.instance)?;
            let copies = launch.instance.list_copies();
            let loaded = lists::load(&config, &host, Occasion::Reload(&copies))?;
            let tables = LoadedLists::new(&loaded.lists)?;
            Ok((config, group, host, loaded, tables))
        })
        .await?;
        let installed = self.with(move |daemon| {
            let mut notes = daemon.left_for_later(&config);
            let absent = daemon.launch.absent_metrics_address();
            notes.extend(daemon.metrics.clone().move_along_with(config.metrics, absent, || {
                daemon.install(Arc::new(config), host, (&loaded.lists, tables), guard)
            })?);
            daemon.lists = loaded.reports.clone();
            daemon.socket.admit(group)?;
            daemon.join_fleet()?;
            Ok((notes, loaded))
        });
        let (notes, mut loaded) = installed.await?;
        let reports = in_background(move || {
            loaded.keep_copies();
            Ok(loaded.reports)
        });
        let reports = reports.await?;
        self.with(move |daemon| {
            daemon.lists = reports.clone();
            info!(by, "reloaded");
            daemon.log_config(&notes);
            let checked = LoadedConfig::checked(&daemon.config, reports);
            let interfaces = daemon.attachments.status()?;
            Ok(LoadedConfig { in_force: true, interfaces, notes, ..checked })
        })
        .await
    }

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

pub async fn on_hang_up(handle: Handle, mut signal: Signal) -> Result<()> {
    while signal.recv().await.is_some() {
        // A failure is in the log already.
        handle.reload(Guard(None), "SIGHUP".to_owned()).await.ok();
    }
    Ok(())
}

pub async fn follow_addresses(handle: Handle, notifications: Notifications) -> Result<()> {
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
