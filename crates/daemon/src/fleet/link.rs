//! The daemon's end of the link to the fleet. Only `--fleet` commands wait for the server.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};
use nix::unistd::gethostname;
use ratelimit_api::{
    paths::Instance,
    report::{FleetHost, FleetReport, HostReport, LinkStatus},
};
use ratelimit_policy::{
    clock::{self, Moment},
    config::FleetConfig,
    value::Source,
};
use tokio::sync::{Notify, oneshot, watch};
use tracing::warn;

use super::{
    cache::Cache,
    outbox::Outbox,
    record::{Edit, SharedBan},
    server::{Bookmark, Server},
    view::View,
    worker::Worker,
};

/// Dropping it saves the replica and ends the thread.
pub struct FleetLink {
    pub remote: Remote,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

/// What the daemon and the link's thread share.
#[derive(Clone)]
pub struct Remote {
    pub config: Arc<FleetConfig>,
    instance: Instance,
    pub(super) wake: Arc<Notify>,
    state: Arc<Mutex<LinkState>>,
}

#[derive(Default)]
pub(super) struct LinkState {
    pub connected: bool,
    /// Why it is not connected.
    pub problem: Option<String>,
    /// To send with the next poll.
    pub report: Option<HostReport>,
    pub outbox: Outbox,
    pub waiting: Vec<oneshot::Sender<Result<Session>>>,
    stopped: bool,
}

/// What a command works with: a connection, and the fleet's entries as just read through it.
pub struct Session {
    pub view: Arc<View>,
    pub(super) server: Server,
    pub(super) bookmark: Bookmark,
}

impl FleetLink {
    /// When this returns, `views` holds the entries that `instance` had saved. Each change follows.
    pub fn start(
        config: &FleetConfig,
        instance: &Instance,
        views: watch::Sender<Arc<View>>,
    ) -> Result<Self> {
        let cache = Cache::new(&instance.fleet(), config);
        let replica = cache.load();
        views.send_replace(Arc::new(View::of(&replica, clock::now())));
        let (config, instance) = (Arc::new(config.clone()), instance.clone());
        let remote = Remote { config, instance, wake: Arc::default(), state: Arc::default() };
        let mut worker = Worker::new(remote.clone(), replica, cache, views);
        let (stop, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = thread::Builder::new().name("fleet".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = stopped => {}
                    () = worker.run() => {}
                }
            });
            worker.save();
            // Does not wait for a DNS lookup that hangs.
            runtime.shutdown_background();
        })?;
        Ok(Self { remote, stop: Some(stop), thread: Some(thread) })
    }
}

impl Drop for FleetLink {
    fn drop(&mut self) {
        drop(self.stop.take());
        _ = self.thread.take().map(JoinHandle::join);
        *self.remote.state() = LinkState { stopped: true, ..LinkState::default() };
    }
}

impl Remote {
    /// This host's name in the fleet, as of now.
    pub fn name(&self) -> String {
        self.config.name.clone().unwrap_or_else(|| {
            let host = gethostname().unwrap_or_default().display().to_string();
            match self.instance.to_string().as_str() {
                Instance::DEFAULT => host,
                instance => format!("{host}/{instance}"),
            }
        })
    }

    /// Catches up with the server, connecting at once if need be.
    pub async fn session(&self) -> Result<Session> {
        let (sender, session) = oneshot::channel();
        {
            let mut state = self.state();
            let sender = (!state.stopped).then_some(sender);
            state.waiting.extend(sender);
        }
        self.wake.notify_one();
        session.await.context("[fleet] was reloaded meanwhile; try again")?
    }

    /// Returns `false`, having changed nothing, if another command got to one of the keys first.
    pub async fn write(&self, mut session: Session, edits: &[Edit]) -> Result<bool> {
        session.server.write(session.bookmark, edits).await.with_context(|| {
            let url = &self.config.url;
            format!("the fleet's server {url} may or may not have taken the change; look at `list`")
        })
    }

    pub async fn hosts(&self) -> Result<FleetReport> {
        let hosts = self.session().await?.server.hosts().await.with_context(|| self.failure())?;
        let hosts = hosts.into_iter().filter_map(|(age, report)| {
            let report = serde_json::from_slice(&report)
                .inspect_err(|cause| warn!("skipped a malformed report of a host: {cause}"));
            Some(FleetHost::new(report.ok()?, age))
        });
        Ok(FleetReport::new(self.status(), hosts.collect()))
    }

    /// Sends `report` with the next poll.
    pub fn report(&self, report: HostReport) {
        self.state().report = Some(report);
    }

    pub fn share_ban(&self, source: Source, rule: &str, until: Moment) {
        let ban = SharedBan { host: self.name(), rule: rule.to_owned() };
        let mut state = self.state();
        state.outbox.add(source, ban, until);
        if state.connected {
            self.wake.notify_one();
        }
    }

    pub fn status(&self) -> LinkStatus {
        let state = self.state();
        LinkStatus {
            server: self.config.url.to_string(),
            prefix: self.config.prefix.clone(),
            name: self.name(),
            connected: state.connected,
            problem: state.problem.clone(),
            bans_not_shared: state.outbox.left_out,
        }
    }

    pub(super) fn failure(&self) -> String {
        format!("cannot use the fleet's server {}", self.config.url)
    }

    pub(super) fn take_waiting(&self) -> Vec<oneshot::Sender<Result<Session>>> {
        mem::take(&mut self.state().waiting)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, LinkState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
