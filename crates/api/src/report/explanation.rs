//! What applies to one source, and what became of its packets.

use std::net::IpAddr;

use ratelimit_policy::{
    lists::{ListReport, Location},
    model::{Access, Action, Limits, ListedEntry, ListedOverride},
    value::Source,
};
use serde::{Deserialize, Serialize};

use super::BanRow;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub address: IpAddr,
    #[serde(flatten)]
    pub location: Location,
    /// Whether the address is allowed or denied, by any entry or list.
    pub access: Option<Access>,
    pub entries: Vec<ListedEntry>,
    /// The first allow list and the first deny list that hold the address.
    pub lists: Vec<ListReport>,
    pub ban: Option<BanRow>,
    /// Packets dropped because the source was denied or banned.
    pub dropped_whole: u64,
    /// The rules that can match its packets, in the order in which they are tried.
    pub rules: Vec<ExplainedRule>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExplainedRule {
    pub rule: String,
    pub matches: String,
    pub action: Action,
    /// The rule's limits, with this source's override applied.
    pub limits: Limits,
    pub r#override: Option<ListedOverride>,
    /// The addresses that share its bucket.
    pub counted_as: Source,
    pub tokens: Option<Tokens>,
    pub byte_tokens: Option<Tokens>,
    pub passed: u64,
    pub dropped: u64,
    /// The reason for the last drop.
    pub reason: Option<String>,
    /// Its record is in the probation table: it came during a flood, or the main table had no room.
    pub on_probation: bool,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tokens {
    pub left: u64,
    pub of: u64,
}
