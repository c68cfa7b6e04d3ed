use anyhow::{Context as _, Result, bail};
use clap::Args;

use super::Context;
use crate::{
    attach::Pins,
    control::{Request, Unreachable},
    report,
};

/// Show the daemon, the interfaces and the use of the table
///
/// Exits with 0 only when the daemon answers and the filter is on every interface.
#[derive(Args)]
pub struct Status;

impl Status {
    pub(super) fn run(self, Context { instance, client, output }: &Context) -> Result<()> {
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
