//! Keeps the replica on disk, for a start while the server is down.

use std::{
    borrow::Cow,
    fs,
    hash::Hasher,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use ratelimit_policy::{
    clock::{Clocks, Moment},
    config::FleetConfig,
    files::Draft,
    store::require_version,
};
use serde::{Deserialize, Serialize};
use tracing::error;

use super::{
    record::{Body, FleetKey, FleetRecord, RecordVersion},
    replica::{Replica, SyncState},
};

const VERSION: u32 = 1;

pub struct Cache(PathBuf);

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    version: u32,
    saved: Clocks,
    #[serde(rename = "facts")]
    sync: SyncState,
    records: Vec<StoredRecord<'a>>,
}

/// The two numbers are `until` and `kept_until`, in monotonic nanoseconds.
#[derive(Serialize, Deserialize)]
struct StoredRecord<'a>(Cow<'a, FleetKey>, RecordVersion, Option<u64>, Option<u64>, Cow<'a, Body>);

impl Cache {
    /// Each fleet has its own file, so that a host that moves carries nothing into its new one.
    pub fn new(folder: &Path, config: &FleetConfig) -> Self {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(format!("{} {}", config.url, config.prefix).as_bytes());
        Self(folder.join(format!("{:016x}.json", hasher.finish())))
    }

    /// A file that cannot be used is logged and moved aside, since the server has the records too.
    pub fn load(&self) -> Replica {
        Draft::sweep(&self.0);
        let stored = self.read().unwrap_or_else(|cause| {
            let path = self.0.display();
            error!(
                "the fleet's entries in {path} are not in force ({cause}) until its server answers"
            );
            _ = fs::rename(&self.0, self.0.with_added_extension("unusable"));
            None
        });
        stored.unwrap_or_else(|| {
            Replica::new(
                [].into(),
                SyncState { host_id: fastrand::u64(..), ..SyncState::default() },
            )
        })
    }

    pub fn save(&self, replica: &Replica) -> Result<()> {
        let end = |end: Moment| (end != Moment::NEVER).then_some(end.0);
        let records = replica.records.iter().map(|(key, it)| {
            let (key, body) = (Cow::Borrowed(key), Cow::Borrowed(&it.body));
            StoredRecord(key, it.version, end(it.until), end(it.kept_until), body)
        });
        let (sync, records) = (replica.sync.clone(), records.collect());
        let stored = Stored { version: VERSION, saved: Clocks::now(), sync, records };
        let write = || {
            let draft = Draft::of(&self.0)?;
            draft.file().write_all(&serde_json::to_vec(&stored)?)?;
            draft.commit()
        };
        write().with_context(|| format!("cannot store the fleet's entries in {}", self.0.display()))
    }

    fn read(&self) -> Result<Option<Replica>> {
        let bytes = match fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        require_version(&bytes, VERSION)?;
        let Stored { saved, sync, records, .. } = serde_json::from_slice(&bytes)?;
        let now = Clocks::now();
        let end = |end: Option<u64>| end.map_or(Moment::NEVER, |end| now.translate(end, &saved));
        let records = records.into_iter().map(|StoredRecord(key, version, until, kept, body)| {
            let body = body.into_owned();
            let (until, kept_until) = (end(until), end(kept));
            (
                key.into_owned(),
                FleetRecord { version, until, kept_until, kept_on_server: None, body },
            )
        });
        Ok(Some(Replica::new(records.collect(), sync)))
    }
}
