use std::{
    env,
    io::{IsTerminal, stdin, stdout},
};

use anyhow::Result;
use clap::Args;
use ratelimit_api::{
    control::Request,
    report::{self, Ranking, Selection},
};

use super::{Context, options::Force, output::print_note};
use crate::{render::established_drops, tui};

/// Show the heaviest sources
///
/// On a terminal this is a live view, with keys to explain, allow or deny a source. In a pipe, or
/// with -n or --json, it prints each source's totals.
#[derive(Args)]
#[command(after_help = "Examples:
  sudo ratelimit top
  sudo ratelimit top --by passed -n 50")]
pub struct Top {
    /// What to rank them by
    #[arg(long, value_enum, default_value_t)]
    by: Ranking,

    /// Print a table of this many [default: 20, or 1000 with --json]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<usize>,

    #[command(flatten)]
    force: Force,
}

impl Top {
    pub(super) fn run(self, Context { instance, client, output }: &Context) -> Result<()> {
        let Self { by, count, force } = self;
        if count.is_none() && !output.json && has_full_screen() {
            return tui::run(instance, Selection { by, ..Selection::default() }, force.guard());
        }
        let count = output.rows(count);
        output.print(&client.ask::<report::Top>(&Request::Top { by, count })?)?;
        if !output.json {
            established_drops(&client.ask(&Request::Stats)?).for_each(|line| print_note(&line));
        }
        Ok(())
    }
}

fn has_full_screen() -> bool {
    stdin().is_terminal() && stdout().is_terminal() && env::var_os("TERM") != Some("dumb".into())
}
