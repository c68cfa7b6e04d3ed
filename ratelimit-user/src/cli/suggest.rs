use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Args;
use ratelimit_analysis::suggest::{suggest, watch};
use ratelimit_policy::{
    config::{Config, Flags},
    value::Span,
};

use super::{Context, options::CaptureOptions, output::print_note};
use crate::render::Render;

/// Print a configuration that fits a capture, or the traffic of the running limiter
#[derive(Args)]
#[command(after_help = "Examples:
  ratelimit suggest evening.pcap
  sudo ratelimit suggest --for 5m")]
pub struct Suggest {
    /// A pcap or pcapng file, or - for the standard input [default: watch the running limiter]
    file: Option<PathBuf>,

    /// How long to watch
    #[arg(long = "for", value_name = "TIME", default_value = "30s", conflicts_with = "file")]
    duration: Span,

    /// Where to find nat64_prefixes [default: /etc/ratelimit/config.toml, if it exists]
    #[arg(long, value_name = "FILE", requires = "file")]
    config: Option<PathBuf>,

    #[command(flatten)]
    capture: CaptureOptions,
}

impl Suggest {
    pub(super) fn run(self, Context { client, output, .. }: &Context) -> Result<()> {
        let traffic = match &self.file {
            Some(file) => self.capture.open(file, &config(self.config.as_deref())?)?.into(),
            None => watch(client, self.duration.0, print_note)?,
        };
        let suggestion = suggest(traffic)?;
        Config::parse(&suggestion.text().to_string(), Path::new("/suggestion"), &Flags::default())
            .context("the limits that fit this traffic make no valid configuration")?;
        output.print(&suggestion)
    }
}

/// A configuration that was not asked for may be root's alone, or the one that is being replaced.
fn config(named: Option<&Path>) -> Result<Config> {
    match Config::load(named, &Flags::default()) {
        Err(cause) if named.is_none() => {
            print_note(&format!("Going on without nat64_prefixes: {cause:#}"));
            Config::from_flags(&Flags::default())
        }
        result => result,
    }
}
