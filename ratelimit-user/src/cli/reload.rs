use anyhow::{Result, bail, ensure};
use clap::Args;
use ratelimit_api::{
    control::Request,
    report::{InterfaceState, LoadedConfig},
};

use super::{Context, options::Force};

/// Apply the configuration file and its lists again
///
/// Every packet meets either the old policy or the new one, and a failure keeps the old. Also
/// attaches again after `detach`.
#[derive(Args)]
pub struct Reload {
    #[command(flatten)]
    force: Force,
}

impl Reload {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let loaded: LoadedConfig = context.client.ask(&Request::Reload(self.force.guard()))?;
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
