use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ratelimit_api::report::LoadedConfig;
use ratelimit_dataplane::{compile, host};
use ratelimit_policy::{
    clock,
    config::{Config, DEFAULT_PATH, Flags},
    lists::{self, Occasion},
    resolve::Inputs,
    store::Changes,
};

use super::Context;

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
        compile::check(&inputs.policy(clock::now()), &loaded.lists)?;
        context.output.print(&LoadedConfig::checked(&config, loaded.reports))
    }
}
