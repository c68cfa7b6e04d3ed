use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ratelimit_analysis::replay::replay;
use ratelimit_api::control::wrong_usage;
use ratelimit_dataplane::host::prerequisites;
use ratelimit_policy::config::{Config, Flags};

use super::{
    Context,
    options::{CaptureOptions, LimitOptions},
};

/// Show what a policy would have done to a capture; attaches nothing
#[derive(Args)]
#[command(after_help = "Examples:
  sudo ratelimit replay evening.pcap --rate 200
  sudo ratelimit replay evening.pcap --config new.toml --host 192.0.2.1")]
pub struct Replay {
    /// A pcap or pcapng file, or - for the standard input
    file: PathBuf,

    /// The configuration [default: /etc/ratelimit/config.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    capture: CaptureOptions,

    /// How many sources to show, the most dropped first [default: 20, or 1000 with --json]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<usize>,

    #[command(flatten)]
    limit: LimitOptions,
}

impl Replay {
    pub(super) fn run(self, Context { output, .. }: &Context) -> Result<()> {
        let flags = Flags { limit: self.limit.into(), ..Flags::default() };
        let config = Config::load(self.config.as_deref(), &flags)?;
        if config.path.is_none() && flags.limit.is_empty() {
            return Err(wrong_usage("there is no policy to try; give --rate or --config"));
        }
        prerequisites::capabilities().require()?;
        let count = output.rows(self.count);
        let report = replay(|| self.capture.open(&self.file, &config), &config, count);
        output.print(&report.map_err(prerequisites::blame_old_kernel)?)
    }
}
