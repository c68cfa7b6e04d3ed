//! Work in the background of a measurement.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::cpu;

/// Background work ends then, whatever became of the measurement.
const LIMIT: Duration = Duration::from_secs(300);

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
