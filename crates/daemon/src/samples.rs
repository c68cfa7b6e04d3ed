//! Turns counters into rates. No timer runs: the counters are read only when somebody asks.

use std::{
    mem,
    time::{Duration, Instant},
};

use ratelimit_dataplane::kernel::Counter;

/// Two earlier readings of the counters.
pub struct Samples {
    older: (Instant, Vec<Counter>),
    newer: (Instant, Vec<Counter>),
}

impl Samples {
    /// Keeps rates steady when several clients ask in quick succession.
    const SHORTEST_INTERVAL: Duration = Duration::from_millis(400);

    pub fn new(counters: Vec<Counter>) -> Self {
        let sample = (Instant::now(), counters);
        Self { older: sample.clone(), newer: sample }
    }

    /// Keeps `counters`. Returns the earlier reading to compare them with, and its age.
    pub fn baseline(&mut self, counters: &[Counter]) -> (&[Counter], Duration) {
        if self.newer.0.elapsed() >= Self::SHORTEST_INTERVAL {
            self.older = mem::replace(&mut self.newer, (Instant::now(), counters.to_vec()));
        }
        (&self.older.1, self.older.0.elapsed())
    }
}
