use anyhow::{Result, bail, ensure};
use clap::Args;
use ratelimit_api::{
    control::Request,
    report::{InterfaceState, LoadedConfig},
};

use super::{Context, options::Force};

/// Apply the configuration file and its lists again
///
/// Every packet meets either the old policy or the new one, and a failure keeps the old. In place
/// of a bad list file its last good copy is used: the rest applies, and the exit code is 1. Also
/// attaches again after `detach`.
#[derive(Args)]
pub struct Reload {
    /// Stop warning of the lists that lost nine tenths of their entries
    #[arg(long)]
    accept_shrunk: bool,

    #[command(flatten)]
    force: Force,
}

impl Reload {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let kind = if self.accept_shrunk { Request::ReloadAcceptShrunk } else { Request::Reload };
        let loaded: LoadedConfig = context.client.ask(&kind(self.force.guard()))?;
        context.output.print(&loaded)?;
        if let Some(failed) = loaded.interfaces.iter().find(|it| it.state == InterfaceState::Failed)
        {
            bail!("the new policy is in force, but not on {failed}");
        }
        ensure!(
            loaded.problems.is_empty(),
            "the new policy is in force, but {}",
            loaded.problems.join("; and ")
        );
        Ok(())
    }
}
