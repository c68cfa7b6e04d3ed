//! What goes on during a measurement.

use std::time::Instant;

use anyhow::Result;

use super::subject::Subject;
use crate::{
    repeating::repeating,
    rig::{Rig, Senders},
};

/// Runs `work` under a flood of new sources. Also returns the flood's packets a second.
pub fn flooding<T>(
    subject: &Subject,
    rig: &mut Rig,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, f64)> {
    let (mut packets, start) = (0, Instant::now());
    let whole = std::mem::replace(&mut rig.slice, Rig::SHORT_SLICE);
    let flood = || {
        packets +=
            rig.run(subject.server.host(), subject.traffic(Senders::New), 3_000_000)?.packets;
        Ok(())
    };
    let result = repeating(flood, work);
    rig.slice = whole;
    Ok((result?, packets as f64 / start.elapsed().as_secs_f64()))
}
