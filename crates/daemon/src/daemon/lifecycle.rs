//! The daemon's start, its loop and its end.

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ratelimit_api::{control::Guard, paths::BPF_FS};
use ratelimit_dataplane::{
    attach::{Attachments, Pins},
    host::{Interfaces, Notifications, prerequisites},
    kernel::{Filter, LoadedLists, Options},
};
use ratelimit_policy::{
    config::Config,
    lists,
    lists::Occasion,
    store::{Opened, Store},
};
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
};
use tracing::{error, info, warn};

use super::{
    Daemon, Handle, Launch, addresses,
    fleet::{self, Membership},
    gateways,
    logging::{self, LeftOut},
    memory, news, reload,
    snapshots::Samples,
};
use crate::{
    control::{InstanceLock, Socket, group_id},
    metrics::Endpoint,
};

enum Ending {
    Detach,
    /// Leaves the filter running for the next daemon.
    HandOver,
}

/// Runs the daemon until a signal ends it. An error leaves the filter as it is.
pub fn run(launch: Launch, guard: Guard, json_log: bool) -> Result<()> {
    memory::keep_small();
    // Where it cannot be raised, the limit may still be enough.
    allow_many_files().ok();
    let config = launch.read_config(None)?;
    let interfaces = Interfaces::read()?;
    launch.flags.interfaces.iter().try_for_each(|name| interfaces.require(name).map(drop))?;
    prerequisites::kernel().require()?;
    prerequisites::capabilities().require()?;
    let lock = InstanceLock::take(&launch.instance)?;
    let log = logging::start(json_log);
    crate::private_folders::enforce(&launch.instance);
    let mounted = prerequisites::mount_bpf_file_system()?;

    let pins = Pins::of(&launch.instance);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        // Whatever happens from here on is seen once the daemon runs.
        let cues = Cues::new()?;
        let metrics = Endpoint::default();
        let daemon =
            metrics.move_along_with(config.metrics, launch.absent_metrics_address(), || {
                Daemon::start(Arc::new(launch), config, guard, &lock, metrics.clone())
            })?;
        if mounted && prerequisites::mounts_are_private() {
            warn!(
                "mounted {BPF_FS} in a mount namespace of its own, which the filter cannot \
                 outlive; use `nsenter --net` in place of `ip netns exec`"
            );
        }
        daemon.serve(cues, log.left_out()).await
    });
    // A list that is still being read is of no use any more.
    runtime.shutdown_background();
    match result {
        Ok(Ending::HandOver) => Ok(()),
        result => result.and(pins.remove_if_unused()),
    }
}

/// Each interface takes some 30 descriptors, and the usual soft limit is 1,024.
fn allow_many_files() -> nix::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)
}

/// All that the daemon reacts to, besides its clients and the kernel's news.
struct Cues {
    interrupt: Signal,
    terminate: Signal,
    hand_over: Signal,
    hang_up: Signal,
    interfaces: Notifications,
    addresses: Notifications,
}

impl Cues {
    fn new() -> Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hand_over: signal(SignalKind::user_defined2())?,
            hang_up: signal(SignalKind::hangup())?,
            interfaces: Notifications::of_interfaces().context("cannot watch the interfaces")?,
            addresses: Notifications::of_addresses_and_routes()
                .context("cannot watch the addresses")?,
        })
    }
}

impl Daemon {
    fn start(
        launch: Arc<Launch>,
        config: Config,
        guard: Guard,
        lock: &InstanceLock,
        metrics: Endpoint,
    ) -> Result<Self> {
        let instance = &launch.instance;
        let group = config.group.as_deref().map(group_id).transpose()?;
        let host = gateways::host_facts(&config, instance)?;
        let mut loaded = lists::load(&config, &host, Occasion::Start(&instance.list_copies()))?;
        let options = Options { max_sources: config.max_sources, simulated: false };
        let filter = Filter::open(Some(&instance.pins()), options)?;
        let Opened { store, changes, damage } = Store::open(&instance.changes());
        let mut daemon = Self {
            started: Instant::now(),
            fleet: Membership::new(&config, instance)?,
            config: Arc::new(config),
            host,
            lists: Vec::new(),
            local: changes,
            store,
            store_damage: damage,
            samples: Samples::new(Vec::new()),
            filter,
            attachments: Attachments::new(instance),
            socket: Socket::bind(instance, lock)?,
            metrics,
            launch,
        };
        daemon.socket.admit(group)?;
        let install = |daemon: &mut Self| {
            let lists = (&loaded.lists, LoadedLists::new(&loaded.lists)?);
            daemon.install(daemon.config.clone(), daemon.host.clone(), lists, guard)
        };
        let installed = install(&mut daemon).or_else(|cause| {
            daemon.fleet.leave_out_overrides(cause)?;
            install(&mut daemon)
        });
        daemon.store_damage.iter().for_each(|damage| error!("{damage}"));
        let notes = installed?;
        daemon.filter.commit_pins()?;
        // Only now do the adopted counters have their rules' names.
        daemon.samples = Samples::new(daemon.filter.counters()?);
        loaded.keep_copies();
        daemon.lists = std::mem::take(&mut loaded.reports);
        drop(loaded);
        memory::give_back();
        daemon.log_config(&notes);
        daemon.log_stored_changes();
        Ok(daemon)
    }

    async fn serve(mut self, cues: Cues, left_out: LeftOut) -> Result<Ending> {
        let Cues { mut interrupt, mut terminate, mut hand_over, hang_up, interfaces, addresses } =
            cues;
        let (handle, mut jobs) = Handle::new();
        let mut tasks = JoinSet::new();
        let responder = handle.clone();
        tasks.spawn(self.socket.serve(move |request, caller, client| {
            responder.clone().respond(request, caller, client)
        }));
        let scraped = handle.clone();
        tasks.spawn(self.metrics.serve(move || scraped.clone().metrics()));
        tasks.spawn(reload::on_hang_up(handle.clone(), hang_up));
        tasks.spawn(addresses::follow(handle.clone(), addresses));
        tasks.spawn(news::log_bans_and_floods(handle.clone(), self.filter.events()?));
        tasks.spawn(fleet::follow(handle.clone()));
        tasks.spawn(news::log_lines_left_out(handle, left_out));
        notify(&[NotifyState::Ready]);

        let ending = loop {
            self.filter.survey_peers().unwrap_or_else(|cause| error!("{cause:#}"));
            tokio::select! {
                biased;
                _ = interrupt.recv() => break Ending::Detach,
                _ = terminate.recv() => break Ending::Detach,
                _ = hand_over.recv() => break Ending::HandOver,
                Some(ended) = tasks.join_next() => ended??,
                changed = interfaces.changed() => {
                    changed.context("cannot watch the interfaces")?;
                    let followed = self.attachments.follow(&mut self.filter);
                    followed.unwrap_or_else(|cause| error!("{cause:#}"));
                }
                Some(job) = jobs.recv() => {
                    job(&mut self);
                    // Lets its answer leave, and signals in, before the next job.
                    tokio::task::yield_now().await;
                }
            }
        };
        notify(&[NotifyState::Stopping]);
        match ending {
            Ending::HandOver => info!("stopping; the filter goes on enforcing"),
            Ending::Detach => {
                self.attachments.detach(&[])?.iter().for_each(|name| info!("detached from {name}"));
                info!("stopping; nothing is enforced");
            }
        }
        Ok(ending)
    }
}

/// Tells the service manager, if there is one.
pub(super) fn notify(states: &[NotifyState]) {
    sd_notify::notify(states).unwrap_or_else(|cause| warn!("cannot notify systemd: {cause}"));
}
