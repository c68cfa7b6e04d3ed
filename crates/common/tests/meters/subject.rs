//! One source's state under any of the algorithms.

use bytemuck::Zeroable;
use ratelimit_common::{
    meter::{Algorithm, Bucket, Cells, FixedWindow, Meter, SlidingWindow, Wait},
    shared::Word,
    time::{MILLISECOND, Moment},
};

use crate::reference::Quota;

pub const TICK: u64 = 4 * MILLISECOND;
pub const BUCKETS: [Algorithm; 2] = [Algorithm::TOKEN_BUCKET, Algorithm::LEAKY_BUCKET];
pub const WINDOWS: [Algorithm; 2] = [Algorithm::FIXED_WINDOW, Algorithm::SLIDING_WINDOW];

pub struct Subject {
    pub meter: Meter,
    pub word: Word,
    cells: Cells,
}

impl Subject {
    pub fn new(Quota { algorithm, count, period, burst }: Quota) -> Self {
        let meter = Meter::new(algorithm, count, period, burst, TICK);
        Self { meter, word: Word::zeroed(), cells: Cells::zeroed() }
    }

    pub fn take(&self, tokens: u32, now: u64) -> Result<(), Wait> {
        let (meter, now) = (&self.meter, Moment(now));
        match meter.algorithm {
            Algorithm::FIXED_WINDOW => FixedWindow(meter).take(&self.word, tokens, now).map(drop),
            Algorithm::SLIDING_WINDOW => SlidingWindow(meter).take(&self.cells, tokens, now),
            _ => Bucket(meter).take(&self.word, tokens, now),
        }
    }

    pub fn refund(&self, tokens: u32, now: u64) {
        let meter = &self.meter;
        match meter.algorithm {
            Algorithm::FIXED_WINDOW => FixedWindow(meter).refund(&self.word, tokens, Moment(now)),
            Algorithm::SLIDING_WINDOW => {
                SlidingWindow(meter).refund(&self.cells, tokens, Moment(now));
            }
            _ => Bucket(meter).refund(&self.word, tokens),
        }
    }

    pub fn tokens(&self, now: u64) -> u64 {
        let (meter, now) = (&self.meter, Moment(now));
        match meter.algorithm {
            Algorithm::FIXED_WINDOW => FixedWindow(meter).tokens(&self.word, now),
            Algorithm::SLIDING_WINDOW => SlidingWindow(meter).tokens(&self.cells, now),
            _ => Bucket(meter).tokens(&self.word, now),
        }
    }

    /// How many of `count` packets pass at one moment.
    pub fn passes(&self, count: u64, now: u64) -> u64 {
        (0..count).filter(|_| self.take(1, now).is_ok()).count() as u64
    }

    pub fn state(&self) -> Vec<u64> {
        self.cells.0.iter().chain([&self.word]).map(Word::get).collect()
    }
}
