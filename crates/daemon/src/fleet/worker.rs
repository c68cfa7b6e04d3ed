//! The link's thread, which keeps the replica and the server in sync.

use std::{
    convert::Infallible,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow};
use backon::{BackoffBuilder, ExponentialBuilder};
use ratelimit_policy::{clock, value::quoted};
use tokio::{
    sync::{oneshot, watch},
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{
    cache::Cache,
    link::{Remote, Session},
    record::{FleetKey, FleetRecord, Timing},
    replica::{Changed, Replica},
    server::{Bookmark, LogPage, PAGE, Server},
    view::View,
};
use crate::memory;

/// A host polls the server this often, even if no change is announced.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The least time between two polls, so that a burst of changes is read in one.
const BATCH_DELAY: Duration = Duration::from_millis(5);
/// Jitter makes each pause up to twice as long.
const BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .with_jitter()
    .without_max_times();
const RETRY_SAVING: Duration = Duration::from_secs(60);
/// A host compares all of its records with the server's at least this often, if they are few.
const COMPARE_EVERY: Duration = Duration::from_secs(10);
/// If they are many it waits longer, so that it reads about 1,000 records a second on average.
const COMPARE_PER_RECORD: Duration = Duration::from_millis(1);

pub struct Worker {
    remote: Remote,
    replica: Replica,
    views: watch::Sender<Arc<View>>,
    bookmark: Bookmark,
    next_comparison: Instant,
    /// The name under which the server last got this host's reports.
    name: String,
    /// The commands that wait for the poll under way.
    waiting: Vec<oneshot::Sender<Result<Session>>>,
    cache: Cache,
    unsaved: bool,
    next_save: Instant,
}

impl Worker {
    pub fn new(
        remote: Remote,
        mut replica: Replica,
        cache: Cache,
        views: watch::Sender<Arc<View>>,
    ) -> Self {
        replica.start_comparison();
        Self {
            bookmark: Bookmark::at_start(),
            next_comparison: Instant::now() + COMPARE_EVERY,
            name: String::new(),
            waiting: Vec::new(),
            // A new host has to store its id.
            unsaved: replica.records.is_empty(),
            next_save: Instant::now(),
            remote,
            replica,
            views,
            cache,
        }
    }

    pub async fn run(&mut self) {
        let mut pauses = BACK_OFF.build();
        loop {
            let Err(cause) = self.stay_connected().await;
            let problem = format!("{}: {cause:#}", self.remote.failure());
            let (was_connected, known) = {
                let mut state = self.remote.state();
                (mem::take(&mut state.connected), state.problem.replace(problem.clone()))
            };
            if known.as_ref() != Some(&problem) {
                warn!("{problem}; enforcing the fleet's last entries and trying again");
            }
            for command in self.waiting.drain(..) {
                _ = command.send(Err(anyhow!("{problem}")));
            }
            if was_connected {
                pauses = BACK_OFF.build();
            }
            self.save_if_due();
            let end = tokio::time::Instant::now() + pauses.next().unwrap_or_default();
            // Only a command cuts the pause short.
            while self.remote.state().waiting.is_empty() {
                if tokio::time::timeout_at(end, self.remote.wake.notified()).await.is_err() {
                    break;
                }
            }
        }
    }

    async fn stay_connected(&mut self) -> Result<Infallible> {
        // A command that arrives from here on does not fail with this attempt, but starts the next.
        self.waiting = self.remote.take_waiting();
        let mut server = Server::connect(&self.remote.config, self.remote.wake.clone()).await?;
        self.replica.set_server_addresses(&server.addresses);
        loop {
            self.waiting.extend(self.remote.take_waiting());
            let renamed = self.update_name(&mut server).await?;
            let timing = self.catch_up(&mut server, true).await?;
            let was_connected = mem::replace(&mut self.remote.state().connected, true);
            if renamed || !was_connected {
                self.remote.state().problem = None;
                info!("in the fleet at {} as {}", self.remote.config.url, self.name);
            }
            for command in self.waiting.drain(..) {
                let (view, bookmark) = (self.views.borrow().clone(), self.bookmark);
                _ = command.send(Ok(Session { view, server: server.clone(), bookmark }));
            }
            // If another host wrote one of these keys first, its announcement starts the next try.
            let bans = self.remote.state().outbox.due(&self.replica, clock::now());
            if !bans.is_empty() && server.write(self.bookmark, &bans).await? {
                self.remote.state().outbox.sent(&bans);
            }
            if self.next_comparison <= Instant::now() {
                self.compare(&mut server, timing).await?;
            }
            self.save_if_due();
            sleep(BATCH_DELAY).await;
            _ = timeout(HEARTBEAT, self.remote.wake.notified()).await;
        }
    }

    /// Follows the host name, which DHCP or cloud-init may set after the daemon has started.
    /// Returns whether it changed.
    async fn update_name(&mut self, server: &mut Server) -> Result<bool> {
        let name = self.remote.name();
        let changed = name != self.name;
        if changed {
            server.rename(&self.report_key(&name)).await?;
            self.name = name;
        }
        Ok(changed)
    }

    fn report_key(&self, name: &str) -> String {
        format!("{name} {:016x}", self.replica.sync.host_id)
    }

    /// Reads the whole log again. That finds the differences that leave no trace on the server,
    /// such as a record that was deleted together with its line in the log.
    async fn compare(&mut self, server: &mut Server, timing: Timing) -> Result<()> {
        let pause = COMPARE_EVERY.max(COMPARE_PER_RECORD * self.replica.records.len() as u32);
        // The jitter keeps hosts from all reading at once.
        self.next_comparison = Instant::now() + pause.mul_f32(1.0 - fastrand::f32() / 4.0);
        self.bookmark = self.bookmark.rewound();
        self.replica.start_routine_comparison(timing);
        self.catch_up(server, false).await?;
        memory::give_back();
        Ok(())
    }

    /// Reads the log to its end, and then restores what the server has lost.
    async fn catch_up(&mut self, server: &mut Server, warn_of_malformed: bool) -> Result<Timing> {
        let host = self.report_key(&self.name);
        let report = self.remote.state().report.take();
        let report = report.as_ref().map(serde_json::to_string).transpose()?.unwrap_or_default();
        let (lost, timing) = loop {
            let pulled = server.pull(self.bookmark, self.replica.sync.horizon, (&host, &report));
            let Some(LogPage { timing, horizon, bookmark, records }) = pulled.await? else {
                info!("the fleet's server may have lost data; comparing all entries");
                self.bookmark = Bookmark::at_start();
                self.replica.start_comparison();
                continue;
            };
            let malformed = self.merge(&records, timing);
            if warn_of_malformed {
                log_malformed(&malformed);
            }
            self.bookmark = bookmark;
            if records.len() < PAGE {
                break (self.replica.caught_up(timing.server_millis, horizon, timing.here), timing);
            }
        };
        let mut restored = 0;
        for keys in lost.chunks(PAGE) {
            let records = keys.iter().filter_map(|key| self.replica.records.get_key_value(key));
            restored += server.restore(records).await?;
        }
        self.replica.restored();
        if restored > 0 {
            info!("gave the fleet's server {restored} records that it lacked");
        }
        self.publish();
        Ok(timing)
    }

    /// Returns the keys of the malformed records, each with its fault.
    fn merge(&mut self, records: &[(Vec<u8>, Vec<u8>)], timing: Timing) -> Vec<(String, Error)> {
        let parse = |key: &[u8], value: &[u8]| -> Result<_> {
            let key: FleetKey = str::from_utf8(key)?.parse()?;
            Ok((FleetRecord::parse(&key, str::from_utf8(value)?, timing)?, key))
        };
        let mut malformed = Vec::new();
        for (key, value) in records {
            match parse(key, value) {
                Ok((record, key)) => self.replica.merge(key, record),
                Err(cause) => malformed.push((String::from_utf8_lossy(key).into_owned(), cause)),
            }
        }
        malformed
    }

    fn publish(&mut self) {
        let (changed, now) = (self.replica.take_changed(), clock::now());
        self.unsaved |= changed != Changed::default();
        let view = match changed {
            Changed { policy: true, .. } => View::of(&self.replica, now),
            Changed { bans: true, .. } => self.views.borrow().with_bans_of(&self.replica),
            _ => return,
        };
        self.views.send_replace(Arc::new(view));
    }

    fn save_if_due(&mut self) {
        if self.next_save <= Instant::now() {
            self.save();
        }
    }

    /// Schedules the next save so that saving takes at most a tenth of the time.
    pub fn save(&mut self) {
        if !self.unsaved {
            return;
        }
        let start = Instant::now();
        self.replica.forget_expired(clock::now());
        let saved = self.cache.save(&self.replica).inspect_err(|cause| warn!("{cause:#}"));
        self.unsaved = saved.is_err();
        self.next_save = start + if self.unsaved { RETRY_SAVING } else { start.elapsed() * 10 };
    }
}

fn log_malformed(records: &[(String, Error)]) {
    const NAMED: usize = 10;
    for (key, cause) in records.iter().take(NAMED) {
        warn!(
            "skipped the fleet's malformed entry {}: {}",
            quoted(key),
            quoted(&cause.to_string())
        );
    }
    if records.len() > NAMED {
        warn!("skipped {} more malformed entries of the fleet", records.len() - NAMED);
    }
}
