//! What `check`, `reload` and `detach` did.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::InterfaceStatus;
use crate::{config::Config, lists::ListReport};

/// A configuration that was found valid.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedConfig {
    pub config: Option<PathBuf>,
    pub in_force: bool,
    pub rules: Vec<String>,
    pub overrides: usize,
    pub lists: Vec<ListReport>,
    pub interfaces: Vec<InterfaceStatus>,
    pub notes: Vec<String>,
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
        }
    }
}

impl fmt::Display for LoadedConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.config {
            Some(path) if self.in_force => write!(f, "reloaded {}", path.display())?,
            Some(path) => write!(f, "{} is valid", path.display())?,
            None => write!(f, "reloaded the flags; there is no configuration file")?,
        }
        write!(f, "\nrules: {}", self.rules.join(", "))?;
        if self.overrides > 0 {
            write!(f, "\noverrides: {}", self.overrides)?;
        }
        self.lists.iter().try_for_each(|list| write!(f, "\n{list}"))?;
        self.interfaces.iter().try_for_each(|interface| write!(f, "\n{interface}"))?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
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
