//! Polls the daemon.
//!
//! An overview scans the whole table, which takes seconds with millions of sources. Slow scans get
//! pauses between them, and meanwhile the graphs are fed from the counters.

use std::{
    iter,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use ratelimit_api::{
    control::{Client, Request},
    paths::Instance,
    report::{Overview, Selection, Stats, Status},
};

pub const INTERVAL: Duration = Duration::from_secs(1);
/// The daemon computes rates from the previous scan, and keeps that for only three seconds.
const LONGEST_PAUSE: Duration = Duration::from_millis(2500);

/// Both iterators block until their next item. A new selection gets an overview at once.
pub fn start(
    instance: &Instance,
    mut selection: Selection,
    selected: Receiver<Selection>,
) -> (impl Iterator<Item = Result<Overview>> + use<>, impl Iterator<Item = Result<Stats>> + use<>) {
    // If overviews are quick, the first one clears this before it is read.
    let slow = Arc::new(AtomicBool::new(true));
    let (client, is_slow) = (Client::new(instance), slow.clone());
    let stats = iter::repeat_with(move || {
        thread::sleep(INTERVAL);
        // An overview may take long anyway, so `status` is what notices a hung daemon.
        match client.ask::<Status>(&Request::Status) {
            Ok(_) => is_slow.load(Relaxed).then(|| client.ask(&Request::Stats)),
            Err(cause) => Some(Err(cause)),
        }
    });

    // The first overview has no rates, so the second comes early.
    let (client, mut due) = (Client::new(instance), Instant::now() + INTERVAL / 2);
    let overviews = iter::from_fn(move || {
        let wait = selected.recv_timeout(due.saturating_duration_since(Instant::now()));
        match wait {
            Ok(next) => selection = selected.try_iter().last().unwrap_or(next),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return None,
        }
        let asked = Instant::now();
        let overview = client.ask(&Request::Overview(selection));
        if wait.is_err() {
            let period = period(asked.elapsed());
            slow.store(period > INTERVAL, Relaxed);
            due = asked + period;
        }
        Some(overview)
    });
    (overviews, stats.flatten())
}

/// From the start of an overview that `took` so long to the start of the next.
fn period(took: Duration) -> Duration {
    INTERVAL.max(took + (2 * took).min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slow_scans_are_spaced_out() {
        let periods = [5, 300, 1000, 8000].map(|took| period(Duration::from_millis(took)));
        assert_eq!(periods.map(|it| it.as_millis()), [1000, 1000, 3000, 10_500]);
    }
}
