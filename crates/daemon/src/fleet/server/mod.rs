//! The fleet's data on the server. Each operation is one Lua script, and so atomic.

mod connect;

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::Result;
use ratelimit_policy::clock;
use redis::{FromRedisValue, Script, ScriptInvocation, aio::MultiplexedConnection};

use super::record::{Edit, FleetKey, FleetRecord, Timing, millis_left};

/// Records in one call: few enough that the server's other clients hardly wait.
pub const PAGE: usize = 2000;

macro_rules! script {
    ($file:literal) => {
        LazyLock::new(|| Script::new(concat!(include_str!("common.lua"), include_str!($file))))
    };
}

static PULL: LazyLock<Script> = script!("pull.lua");
static WRITE: LazyLock<Script> = script!("write.lua");
static RESTORE: LazyLock<Script> = script!("restore.lua");
static RENAME: LazyLock<Script> = script!("rename.lua");
static HOSTS: LazyLock<Script> = script!("hosts.lua");

/// Clones share the connection.
#[derive(Clone)]
pub struct Server {
    connection: MultiplexedConnection,
    prefix: Arc<str>,
    password: Option<Arc<str>>,
    pub addresses: Arc<[IpAddr]>,
}

/// How far a host has read the server's log.
#[derive(Clone, Copy)]
pub struct Bookmark {
    id: u64,
    /// `None` is the start of whichever log the server has now.
    position: Option<u64>,
}

pub struct LogPage {
    pub timing: Timing,
    /// The server has forgotten the removals before this time on its clock.
    pub horizon: u64,
    pub bookmark: Bookmark,
    /// Keys and values, which may be malformed.
    pub records: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Bookmark {
    pub fn at_start() -> Self {
        Self { id: fastrand::u64(..), position: None }
    }

    /// The start of the same log. It keeps its id, since each id is a key on the server.
    pub fn rewound(self) -> Self {
        Self { position: Some(0), ..self }
    }

    fn position(self) -> String {
        self.position.map(|position| position.to_string()).unwrap_or_default()
    }
}

impl Server {
    /// Reads the next page after `bookmark`, and stores the host's report unless that is empty.
    /// Returns `None` if the server lost data or its log was rebuilt: then read from the start.
    pub async fn pull(
        &mut self,
        bookmark: Bookmark,
        horizon: u64,
        (host, report): (&str, &str),
    ) -> Result<Option<LogPage>> {
        let mut call = self.call(&PULL, Some(bookmark));
        call.arg((bookmark.position(), PAGE, horizon, host, report));
        let reply: Option<(u64, u64, u64, _)> = self.run(&call).await?;
        Ok(reply.map(|(server_millis, horizon, position, records)| LogPage {
            timing: Timing { server_millis, here: clock::now() },
            horizon,
            bookmark: Bookmark { position: Some(position), ..bookmark },
            records,
        }))
    }

    /// Makes all of `edits`, or returns `false` if one of their keys changed after `bookmark`.
    pub async fn write(&mut self, bookmark: Bookmark, edits: &[Edit]) -> Result<bool> {
        let (mut call, now) = (self.call(&WRITE, Some(bookmark)), clock::now());
        call.arg(bookmark.position());
        for Edit { key, until, body } in edits {
            call.arg((key.to_string(), millis_left(*until, now), serde_json::to_string(body)?));
        }
        self.run(&call).await
    }

    /// Offers the server `records`, and returns how many of them it lacked.
    pub async fn restore(
        &mut self,
        records: impl Iterator<Item = (&FleetKey, &FleetRecord)>,
    ) -> Result<u64> {
        let (mut call, now) = (self.call(&RESTORE, None), clock::now());
        for (key, FleetRecord { version, until, kept_until, body, .. }) in records {
            let (left, kept) = (millis_left(*until, now), millis_left(*kept_until, now));
            call.arg((key.to_string(), version.0, left, kept, serde_json::to_string(body)?));
        }
        self.run(&call).await
    }

    /// Forgets the reports that `host` sent under earlier names.
    pub async fn rename(&mut self, host: &str) -> Result<()> {
        self.run(self.call(&RENAME, None).arg(host)).await
    }

    /// The last report of each host, with its age.
    pub async fn hosts(&mut self) -> Result<Vec<(Duration, Vec<u8>)>> {
        let hosts: Vec<(u64, _)> = self.run(&self.call(&HOSTS, None)).await?;
        Ok(hosts.into_iter().map(|(age, report)| (Duration::from_millis(age), report)).collect())
    }

    fn call(
        &self,
        script: &'static Script,
        bookmark: Option<Bookmark>,
    ) -> ScriptInvocation<'static> {
        let mut call = script.prepare_invoke();
        let bookmark = bookmark.map(|it| format!("bookmark:{:016x}", it.id));
        for name in ["records", "log", "expiry", "hosts"].into_iter().chain(bookmark.as_deref()) {
            call.key(format!("{}:{name}", self.prefix));
        }
        call
    }

    async fn run<T: FromRedisValue>(&mut self, call: &ScriptInvocation<'_>) -> Result<T> {
        let reply = call.invoke_async(&mut self.connection).await;
        reply.map_err(|error| connect::without_password(&error, self.password.as_deref()))
    }
}
