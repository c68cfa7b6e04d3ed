//! The format of the stored changes: versioned JSON, with expiries that survive a reboot.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Changes, Setting, Target, changes::LimitChange};
use crate::{
    clock::{Clocks, Moment},
    model::{Access, EntryKey},
    value::{Source, Tag},
};

const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredChanges {
    version: u32,
    saved: Clocks,
    limits: Vec<StoredLimit>,
    entries: Vec<StoredEntry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredLimit {
    target: Target,
    base: Setting,
    #[serde(rename = "lasting")]
    permanent: Setting,
    /// With its expiry in monotonic nanoseconds.
    timed: Option<(Setting, u64)>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredEntry {
    source: Source,
    access: Access,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<Tag>,
    /// Monotonic nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<u64>,
}

pub fn encode(changes: &Changes, now: Clocks) -> Result<Vec<u8>> {
    let limits = changes.limits.iter().cloned().map(|change| {
        let LimitChange { target, base, permanent, timed } = change;
        StoredLimit {
            target,
            base,
            permanent,
            timed: timed.map(|(setting, expiry)| (setting, expiry.0)),
        }
    });
    let entries = changes.entries.iter().map(|(key, &until)| {
        let EntryKey { source, access, tag } = key.clone();
        StoredEntry { source, access, tag, until: (until != Moment::NEVER).then_some(until.0) }
    });
    let (limits, entries) = (limits.collect(), entries.collect());
    Ok(serde_json::to_vec(&StoredChanges { version: VERSION, saved: now, limits, entries })?)
}

pub fn require_version(bytes: &[u8], known: u32) -> Result<()> {
    let Versioned { version } = serde_json::from_slice(bytes)?;
    ensure!(version == known, "it has version {version}, and this program reads {known}");
    Ok(())
}

pub fn decode(bytes: &[u8], now: &Clocks) -> Result<Changes> {
    require_version(bytes, VERSION)?;
    let StoredChanges { saved, limits, entries, .. } = serde_json::from_slice(bytes)?;
    let expiry = |expiry| now.translate(expiry, &saved);
    let limits =
        limits.into_iter().map(|StoredLimit { target, base, permanent, timed }| LimitChange {
            target,
            base,
            permanent,
            timed: timed.map(|(setting, t)| (setting, expiry(t))),
        });
    let entries = entries.into_iter().map(|StoredEntry { source, access, tag, until }| {
        (EntryKey { source, access, tag }, until.map_or(Moment::NEVER, expiry))
    });
    let mut changes = Changes { limits: limits.collect(), entries: entries.collect() };
    changes.remove_expired(Moment(now.monotonic_ns));
    Ok(changes)
}
