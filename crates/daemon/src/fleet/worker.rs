//! The link's thread: keeps the replica and the server alike.

use std::{
    convert::Infallible,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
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
    record::{Key, Record, Timing},
    replica::{News, Replica},
    server::{Bookmark, PAGE, Server},
    view::View,
};

/// A host visits the server this often even if nothing is announced.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Lets a burst of changes or bans gather.
const BREATHER: Duration = Duration::from_millis(5);
/// Jitter makes each pause up to twice as long.
const BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .with_jitter()
    .without_max_times();
const RETRY_SAVING: Duration = Duration::from_secs(60);

pub struct Worker {
    remote: Remote,
    replica: Replica,
    views: watch::Sender<Arc<View>>,
    bookmark: Bookmark,
    /// The commands that the visit under way answers.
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
        replica.doubt_all();
        let (bookmark, waiting, next_save) = (Bookmark::at_start(), Vec::new(), Instant::now());
        // A new host has its id to store.
        let unsaved = replica.records.is_empty();
        Self { remote, replica, views, bookmark, waiting, cache, unsaved, next_save }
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
        // A command that comes during a failing attempt gets one of its own.
        self.waiting = self.remote.take_waiting();
        let mut server = Server::connect(&self.remote.config, self.remote.wake.clone()).await?;
        self.replica.server_is_at(&server.addresses);
        loop {
            self.waiting.extend(self.remote.take_waiting());
            self.catch_up(&mut server).await?;
            if !mem::replace(&mut self.remote.state().connected, true) {
                self.remote.state().problem = None;
                info!("in the fleet at {} as {}", self.remote.config.url, self.remote.name);
            }
            for command in self.waiting.drain(..) {
                let (view, bookmark) = (self.views.borrow().clone(), self.bookmark);
                _ = command.send(Ok(Session { view, server: server.clone(), bookmark }));
            }
            // After a conflict, its announcement brings the next try.
            let bans = self.remote.state().outbox.due(&self.replica, clock::now());
            if !bans.is_empty() && server.write(self.bookmark, &bans).await? {
                self.remote.state().outbox.sent(&bans);
            }
            self.save_if_due();
            sleep(BREATHER).await;
            _ = timeout(HEARTBEAT, self.remote.wake.notified()).await;
        }
    }

    /// Takes in what the server has, and gives it what it has lost.
    async fn catch_up(&mut self, server: &mut Server) -> Result<()> {
        let host = format!("{} {:016x}", self.remote.name, self.replica.facts.host_id);
        let report = self.remote.state().report.take();
        let report = report.as_ref().map(serde_json::to_string).transpose()?.unwrap_or_default();
        let lost = loop {
            let pulled = server.pull(self.bookmark, self.replica.facts.horizon, (&host, &report));
            let Some(page) = pulled.await? else {
                info!("the fleet's server may have lost data; comparing all entries");
                self.bookmark = Bookmark::at_start();
                self.replica.doubt_all();
                continue;
            };
            self.merge(&page.records, page.timing);
            self.bookmark = page.bookmark;
            if page.records.len() < PAGE {
                let Timing { server_millis, here } = page.timing;
                break self.replica.caught_up(server_millis, page.horizon, here);
            }
        };
        for keys in lost.chunks(PAGE) {
            let records = keys.iter().filter_map(|key| self.replica.records.get_key_value(key));
            server.restore(records).await?;
        }
        if !lost.is_empty() {
            self.replica.restored();
            info!("gave the fleet's server {} records that it lacked", lost.len());
        }
        self.publish();
        Ok(())
    }

    fn merge(&mut self, records: &[(Vec<u8>, Vec<u8>)], timing: Timing) {
        let parse = |key: &[u8], value: &[u8]| -> Result<_> {
            let key: Key = str::from_utf8(key)?.parse()?;
            Ok((Record::parse(&key, str::from_utf8(value)?, timing)?, key))
        };
        let mut malformed = Vec::new();
        for (key, value) in records {
            match parse(key, value) {
                Ok((record, key)) => self.replica.merge(key, record),
                Err(cause) => malformed.push((key, cause)),
            }
        }
        const NAMED: usize = 10;
        for (key, cause) in malformed.iter().take(NAMED) {
            let key = quoted(&String::from_utf8_lossy(key));
            warn!("skipped the fleet's malformed entry {key}: {}", quoted(&cause.to_string()));
        }
        if malformed.len() > NAMED {
            warn!("skipped {} more malformed entries of the fleet", malformed.len() - NAMED);
        }
    }

    fn publish(&mut self) {
        let (news, now) = (self.replica.take_news(), clock::now());
        self.unsaved |= news != News::default();
        let view = match news {
            News { policy: true, .. } => View::of(&self.replica, now),
            News { bans: true, .. } => self.views.borrow().with_bans_of(&self.replica),
            _ => return,
        };
        self.views.send_replace(Arc::new(view));
    }

    fn save_if_due(&mut self) {
        if self.next_save <= Instant::now() {
            self.save();
        }
    }

    /// Takes at most a tenth of the time, however often the entries change.
    pub fn save(&mut self) {
        if !self.unsaved {
            return;
        }
        let start = Instant::now();
        self.replica.forget_ended(clock::now());
        let saved = self.cache.save(&self.replica).inspect_err(|cause| warn!("{cause:#}"));
        self.unsaved = saved.is_err();
        self.next_save = start + if self.unsaved { RETRY_SAVING } else { start.elapsed() * 10 };
    }
}
