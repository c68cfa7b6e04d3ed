//! Puts a configuration and its lists in force: at the start, and on request.

use std::sync::Arc;

use anyhow::Result;
use ratelimit_api::{control::Guard, report::LoadedConfig};
use ratelimit_dataplane::kernel::LoadedLists;
use ratelimit_policy::{
    clock,
    config::Config,
    lists,
    lists::Occasion,
    model::{HostFacts, Lists},
    resolve::Inputs,
};
use sd_notify::NotifyState;
use tokio::signal::unix::Signal;
use tracing::{error, info};

use super::{
    Daemon, Handle, gateways::host_facts, handle::in_background, lifecycle::notify, logging,
    ssh_guard,
};
use crate::control::group_id;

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
}

pub async fn on_hang_up(handle: Handle, mut signal: Signal) -> Result<()> {
    while signal.recv().await.is_some() {
        // A failure is in the log already.
        handle.reload(Guard(None), "SIGHUP".to_owned()).await.ok();
    }
    Ok(())
}
