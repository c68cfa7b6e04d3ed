//! Checks a limiter's counters against what was sent: a fast wrong answer is no result.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratelimit_lab::Counters;

/// How much a limiter should let through.
#[derive(Clone, Copy)]
pub enum Allowance {
    Everything,
    /// Where several rules bear on the traffic: neither all nor nothing.
    Some,
    Any,
    Limited {
        /// Packets a second from all sources together. The burst is one second of it.
        rate: f64,
        /// Packets by which each spell of traffic may be off, either way.
        slack: f64,
        /// The share of burst + rate x time that must pass.
        floor: f64,
    },
}

impl Allowance {
    /// The default budget must be used. The second one, for sources that come back, may be.
    pub const NEW_SOURCES: Self = Self::Limited { rate: 100_000.0, slack: 0.0, floor: 0.4 };

    /// A source ends a spell with up to a token that it has not used yet.
    pub fn buckets(sources: u32, rate: u64) -> Self {
        let sources = f64::from(sources);
        Self::Limited { rate: sources * rate as f64, slack: sources, floor: 0.9 }
    }

    /// Windows of a second hand out their packets all at once.
    pub fn in_windows(self) -> Self {
        match self {
            Self::Limited { rate, floor, .. } => Self::Limited { rate, slack: rate, floor },
            _ => self,
        }
    }

    pub fn or_less(self) -> Self {
        match self {
            Self::Limited { rate, slack, .. } => Self::Limited { rate, slack, floor: 0.0 },
            _ => self,
        }
    }
}

/// The spells of traffic that one program was sent.
#[derive(Default)]
pub struct Ledger {
    sent: u64,
    spells: u32,
    last_end: Option<Instant>,
    /// The seconds' worth of tokens that it could use: at least, and at most.
    earned: (f64, f64),
}

impl Ledger {
    /// Packets that came too slowly to empty any bucket.
    pub fn record_trickle(&mut self, packets: u64) {
        self.sent += packets;
    }

    /// A flood from `start` until now, in which each CPU was sending for `busy`.
    pub fn record_spell(&mut self, packets: u64, start: Instant, busy: Duration) {
        let saved = self.last_end.map_or(1.0, |end| (start - end).as_secs_f64().min(1.0));
        let end = Instant::now();
        self.earned.0 += saved + busy.as_secs_f64();
        self.earned.1 += saved + (end - start).as_secs_f64();
        self.sent += packets;
        self.spells += 1;
        self.last_end = Some(end);
    }

    pub fn check_sum(&self, counters: Counters) -> Result<()> {
        ensure!(counters.total() == self.sent, "{} were sent, but {counters:?}", self.sent);
        Ok(())
    }

    pub fn check_verdicts(&self, counters: Counters, allowance: Allowance) -> Result<()> {
        let passed = counters.passed + counters.would_drop;
        let (least, most) = match allowance {
            Allowance::Everything => (self.sent as f64, self.sent as f64),
            Allowance::Any => return Ok(()),
            Allowance::Some => (1.0, self.sent as f64 - 1.0),
            Allowance::Limited { rate, slack, floor } => {
                let slack = slack * f64::from(self.spells);
                let least = (rate * self.earned.0).min(self.sent as f64) * floor - slack;
                (least.max(1.0), rate * self.earned.1 * 1.01 + slack)
            }
        };
        ensure!(
            (least..=most).contains(&(passed as f64)),
            "{passed} of {} passed, instead of {least:.0} to {most:.0}",
            self.sent
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_counters_are_refused() {
        let mut ledger = Ledger::default();
        let two_seconds = Duration::from_secs(2);
        ledger.record_spell(10_000, Instant::now() - two_seconds, two_seconds);
        let counters = |passed| Counters { passed, dropped: 10_000 - passed, would_drop: 0 };
        let accepts =
            |passed, allowance| ledger.check_verdicts(counters(passed), allowance).is_ok();

        let bucket = Allowance::buckets(1, 1000);
        assert_eq!([2000, 3000, 9000].map(|passed| accepts(passed, bucket)), [false, true, false]);
        assert_eq!([9999, 10_000].map(|n| accepts(n, Allowance::Everything)), [false, true]);
        assert!(ledger.check_sum(counters(5)).is_ok());
        assert!(ledger.check_sum(Counters { dropped: 1, ..counters(5) }).is_err());
    }
}
