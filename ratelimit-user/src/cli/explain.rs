use std::net::IpAddr;

use anyhow::Result;
use clap::Args;
use ratelimit_api::{control::Request, report::Explanation};
use ratelimit_policy::value::Source;

use super::Context;

/// Show what applies to a source, its tokens, and what was dropped and why
#[derive(Args)]
#[command(after_help = "Examples:
  sudo ratelimit explain 203.0.113.7")]
pub struct Explain {
    /// An address, or a source as `top` prints it
    #[arg(value_parser = first_address)]
    address: IpAddr,
}

fn first_address(text: &str) -> Result<IpAddr> {
    Ok(text.parse::<Source>()?.net().addr())
}

impl Explain {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        context.output.print(&context.client.ask::<Explanation>(&Request::Explain(self.address))?)
    }
}
