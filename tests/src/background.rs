//! Work that goes on while a test does something else.

use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};
use std::{panic, thread};

const LONGEST: Duration = Duration::from_secs(2700);

/// Repeats `step` on another thread, at least once and until `work` has returned or failed.
pub fn meanwhile<T>(mut step: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let (working, watch) = mpsc::channel::<()>();
        let background = scope.spawn(move || {
            let start = Instant::now();
            step();
            while watch.try_recv() == Err(TryRecvError::Empty) {
                assert!(start.elapsed() < LONGEST, "the test does not end");
                step();
            }
        });
        let result = work();
        drop(working);
        background.join().unwrap_or_else(|why| panic::resume_unwind(why));
        result
    })
}
