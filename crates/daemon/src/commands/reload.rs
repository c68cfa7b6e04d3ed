//! `reload`: reads the configuration and its lists again, and puts them in force.

use std::sync::Arc;

use anyhow::Result;
use nix::unistd::Gid;
use ratelimit_api::{control::SshGuard, report::LoadedConfig};
use ratelimit_dataplane::kernel::LoadedLists;
use ratelimit_policy::{
    config::Config,
    lists::{self, Geo, ListReport, Occasion},
    model::HostFacts,
};
use sd_notify::NotifyState;
use tokio::{signal::unix::Signal, time::sleep_until};
use tracing::{error, info};

use crate::{
    control::group_id,
    enforcer::Change,
    gateways::host_facts,
    handle::{Handle, in_background},
    logging,
    state::Daemon,
    summary,
    systemd::notify,
};

/// All that was read from the disk and the host.
struct Next {
    config: Arc<Config>,
    group: Option<Gid>,
    host: HostFacts,
    lists: LoadedLists,
    geo: Geo,
    reports: Vec<ListReport>,
}

/// What to do about a list that lost nine tenths of its entries. It applies either way.
#[derive(Clone, Copy, PartialEq)]
pub enum Shrunk {
    Warn,
    Accept,
}

pub async fn on_sighup(handle: Handle, mut signal: Signal) -> Result<()> {
    while signal.recv().await.is_some() {
        // A failure is in the log already.
        run(&handle, SshGuard(None), Shrunk::Warn, "SIGHUP".to_owned()).await.ok();
    }
    Ok(())
}

/// An error means that the old policy is still in force. What fails after the switch to the new
/// one is listed in the result's `problems`.
pub async fn run(
    handle: &Handle,
    guard: SshGuard,
    shrunk: Shrunk,
    by: String,
) -> Result<LoadedConfig> {
    let _turn = handle.loading.lock().await;
    notify(&[NotifyState::Reloading, NotifyState::monotonic_usec_now()?]);
    let result = load(handle, guard, shrunk, by.clone()).await;
    notify(&[NotifyState::Ready]);
    let failure = result.as_ref().err().map(logging::one_line);
    let noted = handle.with(|daemon| {
        daemon.reload_failure = failure;
        Ok(())
    });
    noted.await.ok();
    result.inspect_err(|cause| error!(by, "reload failed: {}", logging::one_line(cause)))
}

async fn load(
    handle: &Handle,
    guard: SshGuard,
    shrunk: Shrunk,
    by: String,
) -> Result<LoadedConfig> {
    let (launch, file) =
        handle.with(|it| Ok((it.launch.clone(), it.enforcer.config().path.clone()))).await?;
    let (next, mut loaded) = in_background(move || {
        let config = Arc::new(launch.read_config(file.as_deref())?);
        let group = config.group.as_deref().map(group_id).transpose()?;
        let host = host_facts(&config, &launch.instance)?;
        let copies = launch.instance.list_copies();
        let mut loaded = lists::load(&config, &host, Occasion::Enforce(&copies))?;
        if shrunk == Shrunk::Accept {
            loaded.accept_sizes();
        }
        let lists = LoadedLists::new(&loaded.lists)?;
        let (geo, reports) = (loaded.geo.clone(), loaded.reports.clone());
        Ok((Next { config, group, host, lists, geo, reports }, loaded))
    })
    .await?;
    let mut report = handle.with(move |daemon| switch(daemon, next, guard)).await?;

    // The new policy is in force. These steps fail only while the daemon is stopping.
    let kept = in_background(move || {
        loaded.keep_copies();
        Ok(loaded.reports)
    });
    report.lists = kept.await.unwrap_or(report.lists);
    let LoadedConfig { lists, notes, problems, .. } = report.clone();
    let logged = handle.with(move |daemon| {
        daemon.lists = lists;
        info!(by, "reloaded");
        summary::log_config(daemon, &notes);
        problems.iter().for_each(|problem| error!("the new policy is in force, but {problem}"));
        Ok(())
    });
    logged.await.ok();
    if let Ok(Some(moment)) = handle.with(|it| Ok(it.enforcer.attachments.ready_at())).await {
        sleep_until(moment.into()).await;
    }
    Ok(report)
}

fn switch(daemon: &mut Daemon, next: Next, guard: SshGuard) -> Result<LoadedConfig> {
    let Daemon { launch, enforcer, fleet, .. } = daemon;
    let Next { config, group, host, lists, geo, reports } = next;
    let mut notes = left_for_later(enforcer.config(), &config);
    let change = Change {
        config: Some(config.clone()),
        lists: Some(Arc::new(lists)),
        host: Some(host),
        guard,
        ..Change::default()
    };
    let absent = launch.absent_metrics_address();
    let committed =
        daemon.metrics.move_along_with(config.metrics, absent, || enforcer.commit(change))?;

    // From here on, a step that fails must not stop the others or fail the reload.
    (daemon.lists, daemon.geo) = (reports.clone(), geo);
    let admitted = daemon.socket.admit(group);
    let joined =
        fleet.join(config.fleet.as_ref(), &launch.instance).and_then(|()| fleet.follow(enforcer));
    let (interfaces, unread) = match enforcer.attachments.status() {
        Ok(interfaces) => (interfaces, None),
        Err(cause) => (Vec::new(), Some(cause)),
    };
    let problems = [committed.attach_failure, admitted.err(), joined.err(), unread];
    let problems = problems.iter().flatten().map(|cause| format!("{cause:#}"));
    let stale = reports.iter().filter_map(ListReport::fallback_warning);
    notes.extend(committed.replaced);
    notes.extend(enforcer.storage.deferred());
    Ok(LoadedConfig {
        in_force: true,
        interfaces,
        notes,
        ignored: enforcer.listing().ignored,
        problems: problems.chain(stale).collect(),
        ..LoadedConfig::checked(&config, reports)
    })
}

/// The edits that a running daemon cannot apply.
fn left_for_later(old: &Config, new: &Config) -> Vec<String> {
    let notes = [
        (new.max_sources != old.max_sources, "max_sources changes at the next start"),
        (new.mode != old.mode, "mode changes after `detach` and another `reload`"),
    ];
    notes.into_iter().filter(|(changed, _)| *changed).map(|(_, note)| note.into()).collect()
}
