//! What `check`, `reload` and `detach` did.

use std::{fmt, path::PathBuf};

use ratelimit_policy::{config::Config, lists::ListReport};
use serde::{Deserialize, Serialize};

use super::InterfaceStatus;

/// The result of `check` or `reload`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedConfig {
    pub config: Option<PathBuf>,
    pub in_force: bool,
    pub rules: Vec<String>,
    pub overrides: usize,
    pub lists: Vec<ListReport>,
    pub interfaces: Vec<InterfaceStatus>,
    pub notes: Vec<String>,
    /// Stored or fleet settings that are not in force, each with the reason.
    #[serde(default)]
    pub ignored: Vec<String>,
    /// What failed after the new policy was put in force.
    #[serde(default)]
    pub problems: Vec<String>,
}

impl LoadedConfig {
    pub fn checked(config: &Config, lists: Vec<ListReport>) -> Self {
        Self {
            config: config.path.clone(),
            in_force: false,
            rules: config.rules.iter().map(|it| it.rule.name.clone()).collect(),
            overrides: config.overrides.len(),
            lists,
            interfaces: Vec::new(),
            notes: Vec::new(),
            ignored: Vec::new(),
            problems: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detached {
    pub detached: Vec<String>,
    /// Whether a daemon is running.
    pub daemon: bool,
}

impl fmt::Display for Detached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detached.as_slice() {
            [] => write!(f, "the filter was not attached")?,
            names => write!(f, "detached from {}", names.join(", "))?,
        }
        f.write_str(if self.daemon { "; the daemon attaches again on `reload`" } else { "" })
    }
}
