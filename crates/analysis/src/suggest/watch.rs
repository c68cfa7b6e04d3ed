//! Records the headers of a running limiter's traffic.

use std::{ops::ControlFlow, sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish};
use ratelimit_api::{
    capture::{CaptureKind, CaptureRequest},
    control::{CaptureSession, Client, Request},
    report::Status,
};
use ratelimit_policy::clock;

use super::{Traffic, peak::Peak};
use crate::recording::Recording;

/// Bounds the temporary file to about 340 MB.
const MAX_PACKETS: u64 = 3_000_000;
const MAX_HALVINGS: u32 = 12;
/// This many packets in one reply mean that the ring buffer was full, and some may be lost.
const FULL_RING: u64 = 8000;

/// Lost packets would make sources look lighter than they are. So if the traffic is too fast, it
/// starts again and captures all packets of fewer sources.
pub fn watch(client: &Client, duration: Duration, mut tell: impl FnMut(&str)) -> Result<Traffic> {
    let status: Status = client.ask(&Request::Status)?;
    let interfaces: Vec<_> = status.interfaces.into_iter().map(|it| it.name).collect();
    let nat64_prefixes = status.daemon.map(|it| it.nat64_prefixes).unwrap_or_default();
    let interrupted = CaptureSession::catch_interrupts()?;
    for halvings in (0..=MAX_HALVINGS).step_by(2) {
        let (packets, sampling) = (CaptureKind::Headers { halvings }, 1 << halvings);
        let request = CaptureRequest { packets, count: MAX_PACKETS, duration: Some(duration) };
        let file = tempfile::tempfile().context("cannot create a temporary file")?;
        let session = CaptureSession::start(client, request, interrupted.clone())?;
        let time = humantime::format_duration(duration);
        tell(&match sampling {
            1 => format!("Watching {} for {time}; Ctrl-C ends that early", interfaces.join(", ")),
            _ => format!("Too many packets; watching one source in {sampling} for {time}"),
        });

        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        let (mut peak, mut too_fast) = (Peak::default(), false);
        let captured = session.copy_to(&file, |count| {
            spinner.inc(count);
            spinner.set_message(format!("{} packets", spinner.position()));
            peak.add_many(clock::now(), count as u32);
            too_fast |=
                count >= FULL_RING || u64::from(peak.per_second) > packets.packets_per_second() / 2;
            if too_fast { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        // With sampling, `missed` also includes the sources that were skipped on purpose.
        let lost = sampling == 1 && captured.missed > captured.captured / 100;
        if !too_fast && !lost {
            return Ok(Traffic {
                recording: Recording::of_tap(file, nat64_prefixes)?,
                interfaces,
                sampling,
            });
        }
        if interrupted.load(Relaxed) {
            break;
        }
    }
    bail!("the traffic came too fast to watch; try at a calmer time, or from a capture file")
}
