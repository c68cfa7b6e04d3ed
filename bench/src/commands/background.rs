//! What goes on during a measurement.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::subject::Subject;
use crate::cpu;
use crate::rig::{Rig, Senders};

/// Background work ends then, whatever became of the measurement.
const LIMIT: Duration = Duration::from_secs(300);
/// About 2 ms, after which the kernel's own receive loop lets other work in too. One long test run
/// would hold up each RCU grace period, and with it each change of policy, for 100 ms.
const SLICE: u32 = 1 << 14;

/// Runs `work` under a flood of new sources. Also returns the flood's packets a second.
pub fn flooding<T>(
    subject: &Subject,
    rig: &mut Rig,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, f64)> {
    let (mut packets, start) = (0, Instant::now());
    let whole = std::mem::replace(&mut rig.slice, SLICE);
    let flood = || {
        packets +=
            rig.run(subject.server.host(), subject.traffic(Senders::New), 3_000_000)?.packets;
        Ok(())
    };
    let result = repeating(flood, work);
    rig.slice = whole;
    Ok((result?, packets as f64 / start.elapsed().as_secs_f64()))
}

/// Runs `work` while another thread does `step` again and again.
pub fn repeating<T>(
    mut step: impl FnMut() -> Result<()> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (done, start) = (AtomicBool::new(false), Instant::now());
    thread::scope(|scope| {
        let background = scope.spawn(|| {
            while !done.load(Relaxed) {
                ensure!(start.elapsed() < LIMIT, "the measurement took too long");
                step()?;
            }
            Ok(())
        });
        let result = work();
        done.store(true, Relaxed);
        cpu::join(background).and(result)
    })
}
