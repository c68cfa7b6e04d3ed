use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::Context;
use crate::{
    clock, compile,
    config::{Config, DEFAULT_PATH, Flags},
    host,
    lists::{self, Occasion},
    policy::Inputs,
    report::LoadedConfig,
    store::Changes,
};

/// Validate a configuration and its lists; needs no root and changes nothing
#[derive(Args)]
#[command(after_help = "Examples:
  ratelimit check --config game-server.toml")]
pub struct Check {
    /// The configuration
    #[arg(long, value_name = "FILE", default_value = DEFAULT_PATH)]
    config: PathBuf,
}

impl Check {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let config = Config::load(Some(&self.config), &Flags::default())?;
        let (host, none) = (host::facts()?, Changes::default());
        let loaded = lists::load(&config, &host, Occasion::Check)?;
        let inputs = Inputs { config: &config, fleet: &none, local: &none, host: &host };
        compile::check(&inputs.policy(clock::now()), &loaded.lists, config.max_sources)?;
        context.output.print(&LoadedConfig::checked(&config, loaded.reports))
    }
}
