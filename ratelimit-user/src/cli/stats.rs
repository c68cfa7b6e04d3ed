use std::{
    io::{IsTerminal, Write, stdout},
    thread::sleep,
    time::Duration,
};

use anyhow::Result;
use clap::Args;

use super::Context;
use crate::{control::Request, report};

/// Show packets and bytes by interface, rule and reason, as totals and rates
#[derive(Args)]
#[command(after_help = "Examples:
  sudo ratelimit stats --watch
  sudo ratelimit stats --watch --json   One line every second")]
pub struct Stats {
    /// Show them anew every second
    #[arg(long)]
    watch: bool,
}

const INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

impl Stats {
    pub(super) fn run(self, Context { client, output, .. }: &Context) -> Result<()> {
        let ask = || client.ask::<report::Stats>(&Request::Stats);
        let for_a_person = !output.json && stdout().is_terminal();
        let mut stats = ask()?;
        // The daemon's rates reach back to when it was last asked. A person wants those of now;
        // a script wants its answer at once.
        if for_a_person && stats.interval_seconds > 2.0 * INTERVAL.as_secs_f64() {
            sleep(INTERVAL / 2);
            stats = ask()?;
        }
        loop {
            if self.watch && for_a_person {
                write!(stdout(), "{CLEAR_SCREEN}")?;
            }
            if !(output.print_while_read(&stats)? && self.watch) {
                return Ok(());
            }
            sleep(INTERVAL);
            stats = ask()?;
        }
    }
}
