//! The arguments of `run`. They apply to every reload too.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ratelimit_api::{control::wrong_usage, paths::Instance};
use ratelimit_dataplane::host::Interfaces;
use ratelimit_policy::config::{Config, Flags};

use crate::metrics::Absent;

pub struct Launch {
    pub instance: Instance,
    pub config: Option<PathBuf>,
    pub flags: Flags,
    pub group: Option<String>,
    pub no_exempt_own: bool,
}

impl Launch {
    /// An address from the flags must exist now. One from the file may appear later, as at boot.
    pub(crate) fn absent_metrics_address(&self) -> Absent {
        if self.flags.metrics.is_some() { Absent::Refuse } else { Absent::Await }
    }

    /// `in_use` is the file that was read last. If it has gone, that is an error.
    pub(crate) fn read_config(&self, in_use: Option<&Path>) -> Result<Config> {
        let load = |flags| Config::load(self.config.as_deref().or(in_use), flags);
        let no_flags = Flags::default();
        let mut config = load(&self.flags)
            .map_err(|error| if load(&no_flags).is_ok() { wrong_usage(error) } else { error })?;
        config.group = self.group.clone().or(config.group);
        config.exempt_own_connections &= !self.no_exempt_own;
        if config.interfaces.is_empty() {
            let remedy = format!(
                "no interface to protect; name one after `run`, or in `interfaces` of the \
                 configuration (this host has {})",
                Interfaces::read()?.names()
            );
            match config.path {
                Some(_) => bail!(remedy),
                None => return Err(wrong_usage(remedy)),
            }
        }
        Ok(config)
    }
}
