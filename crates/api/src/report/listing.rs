//! The rules, entries, lists and bans in force.

use std::{fmt, time::Duration};

use ratelimit_policy::{lists::ListReport, model::Listing, value::Source};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyReport {
    #[serde(flatten)]
    pub listing: Listing,
    pub lists: Vec<ListReport>,
    pub bans: Vec<BanRow>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BanRow {
    pub source: Source,
    pub rule: Option<String>,
    /// Seconds until it expires.
    pub ends_in: Option<u64>,
    /// The ban was made in a dry run, so it drops nothing.
    pub dry_run: bool,
    /// The host that shared it with the fleet.
    pub shared_by: Option<String>,
}

impl fmt::Display for BanRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.dry_run { "would be" } else { "is" };
        write!(f, "{} {verb} banned", self.source)?;
        self.rule.iter().try_for_each(|rule| write!(f, " by rule {rule}"))?;
        self.shared_by.iter().try_for_each(|host| write!(f, " on {host} (fleet)"))?;
        self.ends_in.iter().try_for_each(|&left| {
            write!(f, " for {}", humantime::format_duration(Duration::from_secs(left)))
        })
    }
}
