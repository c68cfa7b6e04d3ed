use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{Context, options::CaptureOptions, output::remark};
use crate::{
    suggest::{suggest, watch},
    value::Span,
};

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

    #[command(flatten)]
    capture: CaptureOptions,
}

impl Suggest {
    pub(super) fn run(self, Context { client, output, .. }: &Context) -> Result<()> {
        let traffic = match &self.file {
            Some(file) => self.capture.open(file)?.into(),
            None => watch(client, self.duration.0, remark)?,
        };
        output.print(&suggest(traffic)?)
    }
}
