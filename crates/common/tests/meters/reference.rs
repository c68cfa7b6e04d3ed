//! What each algorithm promises, worked out from a log of all that has passed, in exact arithmetic.

use ratelimit_common::meter::Algorithm;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub algorithm: Algorithm,
    pub count: u64,
    /// In nanoseconds, as are all times here.
    pub period: u64,
    pub burst: u64,
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub quota: Quota,
    /// When, and how many tokens.
    pub passed: Vec<(u64, u64)>,
}

impl Reference {
    pub fn new(quota: Quota) -> Self {
        Self { quota, passed: Vec::new() }
    }

    pub fn admits(&self, tokens: u64, now: u64) -> bool {
        let Quota { algorithm, count, period, .. } = self.quota;
        let since = match algorithm {
            Algorithm::FIXED_WINDOW => self.open_window(now).unwrap_or(now + 1),
            Algorithm::SLIDING_WINDOW => {
                let step = period.div_ceil(10);
                (now / step).saturating_sub(10) * step
            }
            _ => return self.bucket_admits(tokens, now, |_| 0),
        };
        let inside = self.passed.iter().filter(|(at, _)| *at >= since);
        inside.map(|&(_, tokens)| tokens.min(count)).sum::<u64>() + tokens.min(count) <= count
    }

    /// When the fixed window that holds `now` was opened.
    pub fn open_window(&self, now: u64) -> Option<u64> {
        let holds = |start: &u64, at: u64| at < start + self.quota.period;
        let times = self.passed.iter().map(|&(at, _)| at);
        let last = times.reduce(|start, at| if holds(&start, at) { start } else { at });
        last.filter(|start| holds(start, now))
    }

    /// A token is `period` drops, and `count` drops flow in every nanosecond. Each request costs
    /// `discount` drops less than its tokens.
    pub fn bucket_admits(&self, tokens: u64, now: u64, discount: impl Fn(u64) -> i128) -> bool {
        let Quota { algorithm, count, period, burst } = self.quota;
        let cost = |tokens| i128::from(tokens) * i128::from(period) - discount(tokens);
        let full = i128::from(burst) * i128::from(period);
        let refilled =
            |level: i128, nanos: u64| full.min(level + i128::from(nanos) * i128::from(count));
        let (mut level, mut last) = (full, 0);
        for &(at, tokens) in &self.passed {
            (level, last) = (refilled(level, at - last) - cost(tokens), at);
        }
        let needed = if algorithm == Algorithm::LEAKY_BUCKET { 1 } else { tokens };
        needed <= burst && refilled(level, now - last) >= cost(needed)
    }
}
