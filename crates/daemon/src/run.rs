//! Starts the daemon, runs its main loop, and stops it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ratelimit_api::{control::SshGuard, paths::BPF_FS};
use ratelimit_dataplane::{
    attach::Pins,
    host::{Interfaces, Notifications, prerequisites},
    kernel::LoadedLists,
};
use ratelimit_policy::{
    config::Config,
    lists::{self, Occasion},
};
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
    time::{MissedTickBehavior, interval, sleep_until},
};
use tracing::{error, info, warn};

use crate::{
    commands::{self, reload},
    control::{InstanceLock, Socket, group_id},
    enforcer::{Change, Enforcer},
    gateways,
    handle::Handle,
    launch::Launch,
    logging::{self, LinesLeftOut},
    membership::Membership,
    memory,
    metrics::Endpoint,
    private_folders, reports,
    samples::Samples,
    spool::Spool,
    state::Daemon,
    summary,
    systemd::notify,
    tasks::{addresses, events, fleet, spool},
};

/// How often to try again to store changes that are only in memory.
const STORE_RETRY: Duration = Duration::from_secs(5);

enum Shutdown {
    Detach,
    /// Leaves the filter running for the next daemon.
    HandOver,
}

/// Runs the daemon until a signal ends it. An error leaves the filter as it is.
pub fn run(launch: Launch, guard: SshGuard, json_log: bool) -> Result<()> {
    memory::keep_small();
    // If the limit cannot be raised, it may still be high enough.
    allow_many_files().ok();
    let config = launch.read_config(None)?;
    let interfaces = Interfaces::read()?;
    launch.flags.interfaces.iter().try_for_each(|name| interfaces.require(name).map(drop))?;
    prerequisites::preemption().require()?;
    prerequisites::capabilities().require()?;
    let lock = InstanceLock::take(&launch.instance)?;
    let log = logging::start(json_log);
    private_folders::enforce(&launch.instance);
    let mounted = prerequisites::mount_bpf_file_system()?;

    let pins = Pins::of(&launch.instance);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        // Subscribed first, so that nothing that happens during the start is missed.
        let signals = Signals::new()?;
        let metrics = Endpoint::default();
        let daemon =
            metrics.move_along_with(config.metrics, launch.absent_metrics_address(), || {
                start(Arc::new(launch), config, guard, &lock, metrics.clone())
                    .map_err(prerequisites::blame_old_kernel)
            })?;
        if mounted && prerequisites::mounts_are_private() {
            warn!(
                "mounted {BPF_FS} in a mount namespace of its own, which the filter cannot \
                 outlive; use `nsenter --net` in place of `ip netns exec`"
            );
        }
        serve(daemon, signals, log.left_out()).await
    });
    // Does not wait for a list that is still being read.
    runtime.shutdown_background();
    match result {
        Ok(Shutdown::HandOver) => Ok(()),
        result => result.and(pins.remove_if_unused()),
    }
}

/// Each interface takes some 30 descriptors, and the usual soft limit is 1,024.
fn allow_many_files() -> nix::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)
}

/// The Unix signals and netlink notifications that the daemon reacts to.
struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hand_over: Signal,
    hang_up: Signal,
    interfaces: Notifications,
    addresses: Notifications,
}

impl Signals {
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

fn start(
    launch: Arc<Launch>,
    config: Config,
    guard: SshGuard,
    lock: &InstanceLock,
    metrics: Endpoint,
) -> Result<Daemon> {
    let instance = &launch.instance;
    let group = config.group.as_deref().map(group_id).transpose()?;
    let host = gateways::host_facts(&config, instance)?;
    let mut loaded = lists::load(&config, &host, Occasion::Enforce(&instance.list_copies()))?;
    let config = Arc::new(config);
    let mut enforcer = Enforcer::open(instance, config.clone(), host)?;
    let fleet = Membership::new(&config, instance)?;
    let socket = Socket::bind(instance, lock)?;
    socket.admit(group)?;

    let committed = enforcer.commit(Change {
        config: Some(config),
        lists: Some(Arc::new(LoadedLists::new(&loaded.lists)?)),
        fleet: Some(fleet.changes()),
        guard,
        ..Change::default()
    })?;
    committed.attach_failure.map_or(Ok(()), Err)?;
    enforcer.filter.commit_pins()?;
    // Counters adopted from an earlier daemon have their rules' names only after the commit.
    let samples = Samples::new(enforcer.filter.counters()?);
    loaded.keep_copies();
    let lists = std::mem::take(&mut loaded.reports);
    let geo = loaded.geo.clone();
    drop(loaded);
    memory::give_back();

    let daemon = Daemon {
        spool: Spool::new(instance.spool()),
        launch,
        started: Instant::now(),
        enforcer,
        lists,
        geo,
        reload_failure: None,
        fleet,
        socket,
        metrics,
        samples,
    };
    summary::log_config(&daemon, &committed.replaced);
    summary::log_stored_changes(&daemon);
    Ok(daemon)
}

async fn serve(mut daemon: Daemon, signals: Signals, left_out: LinesLeftOut) -> Result<Shutdown> {
    let Signals { mut interrupt, mut terminate, mut hand_over, hang_up, interfaces, addresses } =
        signals;
    // What came while no daemon ran applies before any command. The task reports a failure.
    daemon.spool.drain(&mut daemon.enforcer).ok();
    if let Some(moment) = daemon.enforcer.attachments.ready_at() {
        sleep_until(moment.into()).await;
    }
    let (handle, mut jobs) = Handle::new();
    let mut tasks = JoinSet::new();
    let responder = handle.clone();
    tasks.spawn(daemon.socket.serve(move |request, caller, client| {
        commands::respond(responder.clone(), request, caller, client)
    }));
    let scraped = handle.clone();
    tasks.spawn(daemon.metrics.serve(move || {
        let handle = scraped.clone();
        async move { handle.with(|daemon| reports::metrics(daemon)).await }
    }));
    tasks.spawn(reload::on_sighup(handle.clone(), hang_up));
    tasks.spawn(addresses::follow(handle.clone(), addresses));
    tasks.spawn(events::log_bans_and_floods(handle.clone(), daemon.enforcer.filter.events()?));
    tasks.spawn(fleet::follow(handle.clone()));
    tasks.spawn(spool::follow(handle.clone()));
    tasks.spawn(events::log_lines_left_out(handle, left_out));
    notify(&[NotifyState::Ready]);

    let mut store_retry = interval(STORE_RETRY);
    store_retry.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let shutdown = loop {
        let next_switch = daemon.enforcer.attachments.next_switch();
        tokio::select! {
            biased;
            _ = interrupt.recv() => break Shutdown::Detach,
            _ = terminate.recv() => break Shutdown::Detach,
            _ = hand_over.recv() => break Shutdown::HandOver,
            Some(ended) = tasks.join_next() => ended??,
            changed = interfaces.changed() => {
                changed.context("cannot watch the interfaces")?;
                follow_interfaces(&mut daemon);
            }
            () = sleep_until(next_switch.unwrap_or_else(Instant::now).into()), if next_switch.is_some() => {
                follow_interfaces(&mut daemon);
            }
            _ = store_retry.tick(), if daemon.enforcer.storage.deferred().is_some() => {
                store_deferred(&mut daemon);
            }
            Some(job) = jobs.recv() => {
                job(&mut daemon);
                daemon.spool.blank_stored(&daemon.enforcer).ok();
                // Lets the reply go out, and signals come in, before the next job.
                tokio::task::yield_now().await;
            }
        }
    };
    notify(&[NotifyState::Stopping]);
    store_deferred(&mut daemon);
    match shutdown {
        Shutdown::HandOver => info!("stopping; the filter goes on enforcing"),
        Shutdown::Detach => {
            for name in daemon.enforcer.attachments.detach(&[])? {
                info!("detached from {name}");
            }
            info!("stopping; nothing is enforced");
        }
    }
    Ok(shutdown)
}

fn store_deferred(Daemon { enforcer, spool, .. }: &mut Daemon) {
    enforcer.store_deferred();
    // The spool's task reports a failure with the next line.
    spool.blank_stored(enforcer).ok();
}

fn follow_interfaces(daemon: &mut Daemon) {
    let Enforcer { attachments, filter, .. } = &mut daemon.enforcer;
    attachments.follow(filter).unwrap_or_else(|cause| error!("{cause:#}"));
}
