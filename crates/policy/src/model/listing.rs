//! The rules and entries in force and their origins, as `list` and `explain` show them.

use std::{fmt, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::{Access, Action, Limit, Limits, Prefixes, SharedLimit};
use crate::value::{Rate, Source, Tag};

/// In rising order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    BuiltIn,
    File,
    Flags,
    Fleet,
    CommandLine,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub rules: Vec<ListedRule>,
    pub overrides: Vec<ListedOverride>,
    /// The entries of list files are not in here.
    pub entries: Vec<ListedEntry>,
    /// Stored or fleet settings that are not in force, each with the reason.
    pub ignored: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedRule {
    pub name: String,
    /// The conditions in words.
    pub matches: String,
    pub action: Action,
    /// In force now.
    pub limits: Limits,
    /// The last input that changed `limits`.
    pub origin: Origin,
    /// Seconds until `afterwards` takes the place of `limits`.
    pub ends_in: Option<u64>,
    pub afterwards: Option<Limits>,
    pub per: Prefixes,
    pub network: Option<(Prefixes, SharedLimit)>,
    /// The ban policy in words.
    pub ban: Option<String>,
    pub new_sources: Option<Rate>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedOverride {
    pub source: Source,
    /// `None` is every limiting rule.
    pub rule: Option<String>,
    /// Only the given values. [`Limit::inheriting`] adds those of a rule.
    pub limit: Limit,
    pub origin: Origin,
    /// Seconds until it expires.
    pub ends_in: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedEntry {
    pub source: Source,
    pub access: Access,
    pub tag: Option<Tag>,
    pub origin: Origin,
    /// Seconds until it expires.
    pub ends_in: Option<u64>,
}

impl ListedRule {
    /// Whether it can drop a packet, or could if it were not a dry run.
    pub fn drops(&self) -> bool {
        let Limits { source, total } = self.limits;
        match self.action {
            Action::Limit => source.is_limiting() || total.is_some() || self.network.is_some(),
            action => action == Action::Drop,
        }
    }
}

impl Listing {
    /// Keeps only the overrides and entries that cover `address`.
    pub fn about(mut self, address: IpAddr) -> Self {
        self.overrides.retain(|listed| listed.source.contains(address));
        self.entries.retain(|listed| listed.source.contains(address));
        self
    }

    /// The override for exactly `source` in the rule named `rule`. Of several, the last applies.
    pub fn find_override(&self, source: Source, rule: &str) -> Option<&ListedOverride> {
        (self.overrides.iter())
            .rfind(|it| it.source == source && it.rule.as_ref().is_none_or(|name| name == rule))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::BuiltIn => "built in",
            Self::File => "file",
            Self::Flags => "flags",
            Self::Fleet => "fleet",
            Self::CommandLine => "command line",
        })
    }
}
