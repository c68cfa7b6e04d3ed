use anyhow::Result;
use clap::Args;
use ratelimit_api::{control::Request, report::PolicyReport};

use super::Context;

/// Show the rules, entries, lists and bans in force, where each came from and when it ends
#[derive(Args)]
pub struct List;

impl List {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        context.output.print(&context.client.ask::<PolicyReport>(&Request::List)?)
    }
}
