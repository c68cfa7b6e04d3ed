use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    num::NonZeroU64,
    ops::ControlFlow,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use anyhow::{Context as _, Result};
use clap::Args;
use ratelimit_api::{
    capture::{CaptureKind, CaptureRequest},
    control::{CaptureSession, wrong_usage},
};
use ratelimit_policy::value::{Span, printable};

use super::{Context, output::print_note};

/// Write a sample of the dropped packets as pcap; in a dry run, of those that would be dropped
#[derive(Args)]
#[command(after_help = "Examples:
  sudo ratelimit capture -w dropped.pcap -c 1000
  sudo ratelimit capture -w - --for 30s           For a pipe into `tcpdump -n -r -`")]
pub struct Capture {
    /// The file to write, or - for the standard output
    #[arg(short = 'w', long = "write", value_name = "FILE")]
    file: PathBuf,

    /// End after this many packets
    #[arg(short, long, default_value = "100000")]
    count: NonZeroU64,

    /// End after this time
    #[arg(long = "for", value_name = "TIME")]
    duration: Option<Span>,
}

impl Capture {
    pub(super) fn run(self, Context { client, output, .. }: &Context) -> Result<()> {
        let piped = self.file.as_os_str() == "-";
        if piped && io::stdout().is_terminal() {
            return Err(wrong_usage("pcap is not for a terminal; add `| tcpdump -n -r -`"));
        }
        let duration = self.duration.map(|span| span.0);
        let request =
            CaptureRequest { packets: CaptureKind::Dropped, count: self.count.get(), duration };
        // Before the file is opened, so that a refusal leaves an earlier capture alone.
        let session = CaptureSession::start(client, request, CaptureSession::catch_interrupts()?)?;
        let sink: Box<dyn Write> = if piped {
            Box::new(io::stdout())
        } else {
            // Packets hold other people's data.
            let file = File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&self.file);
            Box::new(
                file.with_context(|| format!("cannot write {}", printable(self.file.display())))?,
            )
        };
        print_note("Capturing dropped packets; Ctrl-C ends it");
        let captured = session.copy_to(sink, |_| ControlFlow::Continue(()))?;
        if !piped {
            return output.print(&captured);
        }
        print_note(&output.render(&captured)?);
        Ok(())
    }
}
