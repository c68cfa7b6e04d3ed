//! The configuration file and the flags of `run`.

mod fleet;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
pub use fleet::{FleetConfig, FleetUrl};

use crate::{
    policy::{Limit, Override, Rule},
    value::{Mode, Source},
};

/// Read if it exists and no other file is named.
pub const DEFAULT_PATH: &str = "/etc/ratelimit/config.toml";

/// What the command line gives in place of the file's values.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub interfaces: Vec<String>,
    /// For the rule `default`.
    pub limit: Limit,
    pub dry_run: bool,
    pub mode: Option<Mode>,
    pub metrics: Option<SocketAddr>,
}

/// A valid configuration, with the flags applied and every default filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The file that was read, if any.
    pub path: Option<PathBuf>,
    pub interfaces: Vec<String>,
    pub mode: Mode,
    pub metrics: Option<SocketAddr>,
    /// Who may use the control socket, besides root.
    pub group: Option<String>,
    pub max_sources: u32,
    pub dry_run: bool,
    pub exempt_own_connections: bool,
    /// In order of decision; the last is `default`.
    pub rules: Vec<RuleConfig>,
    pub overrides: Vec<Override>,
    pub allow: ListConfig,
    pub deny: ListConfig,
    pub fleet: Option<FleetConfig>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RuleConfig {
    pub rule: Rule,
    pub from: Option<ListConfig>,
    pub to: Option<Vec<Source>>,
    pub origin: crate::policy::Origin,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListConfig {
    pub sources: Vec<Source>,
    /// Absolute.
    pub files: Vec<PathBuf>,
}

impl Config {
    /// Reads `named`, or else [`DEFAULT_PATH`] if that exists. Does not read the lists.
    pub fn load(_named: Option<&Path>, _flags: &Flags) -> Result<Self> {
        todo!()
    }

    /// The configuration of `flags` alone.
    pub fn from_flags(_flags: &Flags) -> Result<Self> {
        todo!()
    }

    /// Takes `text` as the content of the file at `path`.
    pub fn parse(_text: &str, _path: &Path, _flags: &Flags) -> Result<Self> {
        todo!()
    }
}
