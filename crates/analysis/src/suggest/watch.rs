//! Records the headers of a running limiter's traffic.

use std::{ops::ControlFlow, sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish};
use ratelimit_api::{
    capture::{Order, Selection},
    control::{Client, Request, Session},
    report::Status,
};
use ratelimit_policy::clock;

use super::{Traffic, peak::Peak};
use crate::recording::Recording;

/// Bounds the temporary file to about 340 MB.
const MOST_PACKETS: u64 = 3_000_000;
const MOST_HALVINGS: u32 = 12;
/// So many packets at once have filled the tap's ring, and more may have found no room.
const FULL_RING: u64 = 8000;

/// Losing packets would make sources look lighter than they are. So if there are too many, it
/// starts again with fewer sources, and all packets of those.
pub fn watch(client: &Client, duration: Duration, mut tell: impl FnMut(&str)) -> Result<Traffic> {
    let status: Status = client.ask(&Request::Status)?;
    let interfaces: Vec<_> = status.interfaces.into_iter().map(|it| it.name).collect();
    let interrupted = Session::catch_interrupts()?;
    for halvings in (0..=MOST_HALVINGS).step_by(2) {
        let (packets, sampling) = (Selection::Headers { halvings }, 1 << halvings);
        let order = Order { packets, count: MOST_PACKETS, duration: Some(duration) };
        let file = tempfile::tempfile().context("cannot create a temporary file")?;
        let session = Session::start(client, order, interrupted.clone())?;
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
        // The counters cannot tell what was missed from what was left out by choice.
        let lost = sampling == 1 && captured.missed > captured.captured / 100;
        if !too_fast && !lost {
            return Ok(Traffic { recording: Recording::of_tap(file)?, interfaces, sampling });
        }
        if interrupted.load(Relaxed) {
            break;
        }
    }
    bail!("the traffic came too fast to watch; try at a calmer time, or from a capture file")
}
