use std::{
    io::{IsTerminal, Write, stdout},
    thread::sleep,
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use ratelimit_api::{control::Request, report};
use serde::Serialize;

use super::{Context, output::Output};
use crate::render::Render;

/// Show packets and bytes by interface, rule and reason, as totals and rates
#[derive(Args)]
#[command(after_help = "Examples:
  sudo ratelimit stats --watch
  sudo ratelimit stats --watch --json   One line every second")]
pub struct Stats {
    /// Show them anew every second
    #[arg(long)]
    watch: bool,

    /// Show the counters of every host of the fleet, and their sum
    #[arg(long)]
    fleet: bool,
}

const INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

impl Stats {
    pub(super) fn run(self, Context { client, output, .. }: &Context) -> Result<()> {
        if self.fleet {
            let ask = || client.ask::<report::FleetReport>(&Request::FleetReport);
            return self.show(output, ask()?, ask);
        }
        let ask = || client.ask::<report::Stats>(&Request::Stats);
        let mut stats = ask()?;
        // The daemon averages rates since it was last asked. A person wants current rates, so it is
        // asked twice. A script gets the first answer without delay.
        if is_interactive(output) && stats.interval_seconds > 2.0 * INTERVAL.as_secs_f64() {
            sleep(INTERVAL / 2);
            stats = ask()?;
        }
        self.show(output, stats, ask)
    }

    fn show<T: Render + Serialize>(
        &self,
        output: &Output,
        mut stats: T,
        ask: impl Fn() -> Result<T>,
    ) -> Result<()> {
        loop {
            if self.watch && is_interactive(output) {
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

fn is_interactive(output: &Output) -> bool {
    !output.json && stdout().is_terminal()
}
