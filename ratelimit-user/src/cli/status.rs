use anyhow::{Context as _, Result, bail};
use clap::Args;
use ratelimit_api::{
    control::{Request, Unreachable},
    report,
};
use ratelimit_dataplane::attach::Pins;

use super::Context;

/// Show the daemon, the interfaces and the use of the table
///
/// Exits with 0 only when the daemon answers and the filter is on every interface.
#[derive(Args)]
pub struct Status {
    /// Show every host of the fleet instead; exits with 0 when the fleet's server answers
    #[arg(long)]
    fleet: bool,
}

impl Status {
    pub(super) fn run(self, Context { instance, client, output }: &Context) -> Result<()> {
        if self.fleet {
            return output.print(&client.ask::<report::FleetReport>(&Request::FleetReport)?);
        }
        match client.ask::<report::Status>(&Request::Status) {
            Ok(status) => {
                output.print(&status)?;
                if let Some(interface) = status.unprotected().next() {
                    bail!("{interface}");
                }
                Ok(())
            }
            Err(error) if error.is::<Unreachable>() => {
                let interfaces = Pins::of(instance).status().with_context(|| {
                    format!("{error}. Whether a filter is still attached is unknown")
                })?;
                let instance = instance.to_string();
                output.print(&report::Status { instance, interfaces, ..Default::default() })?;
                Err(error)
            }
            Err(error) => Err(error),
        }
    }
}
