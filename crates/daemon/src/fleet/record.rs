//! One record of the fleet, and how it is written on the server.

use std::{fmt, num::NonZeroU64, str::FromStr};

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::Itertools;
use ratelimit_policy::{
    clock::Moment,
    model::{Access, EntryKey},
    store::{Setting, Target},
    value::{RuleName, Source, serde_as_text},
};
use serde::{Deserialize, Serialize};

const NANOS_PER_MILLI: u64 = 1_000_000;

/// Written as its kind, a source or `*`, and a tag or rule if it has one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FleetKey {
    Ban(Source),
    Limit(Target),
    /// From `set --for`.
    TemporaryLimit(Target),
    Entry(EntryKey),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Body {
    /// A tombstone. It is kept until every host can be expected to have seen the removal.
    Removed,
    Entry,
    Limit(Box<Setting>),
    Ban(Box<SharedBan>),
}

/// Who made a ban.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedBan {
    pub host: String,
    pub rule: String,
}

/// The server assigns it: its time in microseconds, or more if that is needed to keep rising.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RecordVersion(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub struct FleetRecord {
    pub version: RecordVersion,
    pub until: Moment,
    /// When to forget the record. This is after `until` if an offline host may still hold an
    /// older record that outlasts this one.
    pub kept_until: Moment,
    /// `kept_until` in milliseconds on the server's clock, once the server has sent it.
    pub kept_on_server: Option<NonZeroU64>,
    pub body: Body,
}

/// A record that has no version yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub key: FleetKey,
    pub until: Moment,
    pub body: Body,
}

/// One moment on the server's clock and on this host's, to convert expiries between the two.
#[derive(Clone, Copy)]
pub struct Timing {
    pub server_millis: u64,
    pub here: Moment,
}

impl Timing {
    /// The server writes 0 for never.
    fn moment(self, server_millis: &str) -> Result<Moment> {
        let left = match server_millis.parse::<u64>()? {
            0 => return Ok(Moment::NEVER),
            end => end.saturating_sub(self.server_millis),
        };
        let end = left.checked_mul(NANOS_PER_MILLI).and_then(|it| it.checked_add(self.here.0));
        end.map(Moment).context("its expiry is out of range")
    }
}

/// An expiry as the server's scripts take it: the milliseconds left, or empty for never.
pub fn millis_left(end: Moment, now: Moment) -> String {
    match end {
        Moment::NEVER => String::new(),
        end => (end.0.saturating_sub(now.0) / NANOS_PER_MILLI).to_string(),
    }
}

impl FleetRecord {
    /// Reads `VERSION EXPIRY KEPT_UNTIL BODY`.
    pub fn parse(key: &FleetKey, text: &str, timing: Timing) -> Result<Self> {
        let (version, until, kept_until, body) =
            text.splitn(4, ' ').collect_tuple().context("it does not have four parts")?;
        let record = Self {
            version: RecordVersion(version.parse()?),
            until: timing.moment(until)?,
            kept_until: timing.moment(kept_until)?,
            kept_on_server: kept_until.parse().ok(),
            body: serde_json::from_str(body)?,
        };
        // Lua's numbers are doubles, so no later write could have a higher version.
        ensure!(record.version.0 < 1 << f64::MANTISSA_DIGITS, "its version is out of range");
        let expires = record.until != Moment::NEVER;
        match (key, &record.body, expires) {
            (_, Body::Removed, _)
            | (FleetKey::Entry(_), Body::Entry, _)
            | (FleetKey::Limit(_), Body::Limit(_), false)
            | (FleetKey::TemporaryLimit(_), Body::Limit(_), true)
            | (FleetKey::Ban(_), Body::Ban(_), true) => Ok(record),
            _ => bail!("its value does not fit its key"),
        }
    }

    pub fn is_in_force(&self, now: Moment) -> bool {
        self.body != Body::Removed && now < self.until
    }
}

impl fmt::Display for FleetKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (kind, source, name) = match self {
            Self::Ban(source) => ("ban", Some(*source), None),
            Self::Limit(it) => ("limit", it.source(), it.rule().map(|rule| &**rule)),
            Self::TemporaryLimit(it) => ("temporary", it.source(), it.rule().map(|rule| &**rule)),
            Self::Entry(EntryKey { source, access, tag }) => {
                let kind = if *access == Access::Allow { "allow" } else { "deny" };
                (kind, Some(*source), tag.as_deref())
            }
        };
        match source {
            Some(source) => write!(f, "{kind} {source}")?,
            None => write!(f, "{kind} *")?,
        }
        name.map_or(Ok(()), |name| write!(f, " {name}"))
    }
}

impl FromStr for FleetKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut words = text.splitn(3, ' ');
        let (kind, source) = words.next_tuple().context("its key names no source")?;
        let name = words.next();
        let entry = |access| -> Result<Self> {
            let tag = name.map(str::parse).transpose()?;
            Ok(Self::Entry(EntryKey { source: source.parse()?, access, tag }))
        };
        let target = || -> Result<Target> {
            Ok(match (source, name.map(RuleName::from_str).transpose()?) {
                ("*", Some(rule)) => Target::Rule { rule },
                (source, rule) => Target::Source { source: source.parse()?, rule },
            })
        };
        let key = match kind {
            "ban" => Self::Ban(source.parse()?),
            "limit" => Self::Limit(target()?),
            "temporary" => Self::TemporaryLimit(target()?),
            "allow" => entry(Access::Allow)?,
            "deny" => entry(Access::Deny)?,
            _ => bail!("its key is of an unknown kind"),
        };
        // A second spelling would be a record that `unset` cannot reach.
        ensure!(key.to_string() == text, "its key must be spelt \"{key}\"");
        Ok(key)
    }
}

serde_as_text!(FleetKey, "the key of a fleet's record");
