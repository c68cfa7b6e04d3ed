use anyhow::Result;
use clap::Args;

use super::Context;
use crate::{
    control::Request,
    report::{self, Ranking},
};

/// Show the heaviest sources
#[derive(Args)]
#[command(after_help = "Examples:
  sudo ratelimit top
  sudo ratelimit top --by passed -n 50")]
pub struct Top {
    /// What to rank them by
    #[arg(long, value_enum, default_value_t)]
    by: Ranking,

    /// How many to show [default: 20, or 1000 with --json]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<usize>,
}

impl Top {
    pub(super) fn run(self, Context { client, output, .. }: &Context) -> Result<()> {
        let count = self.count.unwrap_or(if output.json { 1000 } else { 20 });
        output.print(&client.ask::<report::Top>(&Request::Top { by: self.by, count })?)
    }
}
