//! The rates of the last minutes, a sample for each interval.

use std::{collections::VecDeque, time::Instant};

use ratelimit_api::report::{Count, Stats, Verdicts};

use super::polling::INTERVAL;

/// More than a terminal is wide.
const SAMPLES: usize = 600;

#[derive(Default)]
pub struct History {
    /// Newest first. `None` where the rates are not known.
    samples: VecDeque<Option<Verdicts>>,
    last: Option<Instant>,
}

impl History {
    pub fn record(&mut self, stats: Option<&Stats>, now: Instant) {
        let passed = self.last.map_or(1.0, |last| (now - last).div_duration_f64(INTERVAL));
        // A sample that a key press caused comes too early and is skipped. A late one leaves a gap.
        let Some(missed) = (passed.round() as usize).checked_sub(1) else { return };
        (0..missed.min(SAMPLES)).for_each(|_| self.samples.push_front(None));
        self.samples.push_front(stats.filter(|it| is_current(it)).map(|it| it.all.clone()));
        self.samples.truncate(SAMPLES);
        self.last = Some(now);
    }

    /// Packets a second, newest first.
    pub fn rates(&self, of: fn(&Verdicts) -> Count) -> impl Iterator<Item = Option<f64>> {
        self.samples.iter().map(move |it| Some(of(it.as_ref()?).packets_per_second))
    }
}

/// The daemon averages rates since it was last asked. For the first answer that can be days.
pub fn is_current(stats: &Stats) -> bool {
    stats.interval_seconds < 3.0 * INTERVAL.as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sample_is_one_interval() {
        let (mut history, start) = (History::default(), Instant::now());
        for (at, interval_seconds, rate) in
            [(0.0, 900.0, 1.0), (1.0, 1.0, 2.0), (1.2, 1.0, 3.0), (2.1, 1.0, 4.0), (5.0, 1.0, 5.0)]
        {
            let mut stats = Stats { interval_seconds, ..Stats::default() };
            stats.all.passed.packets_per_second = rate;
            history.record(Some(&stats), start + INTERVAL.mul_f64(at));
        }
        let rates: Vec<_> = history.rates(|it| it.passed).collect();
        assert_eq!(rates, [Some(5.0), None, None, Some(4.0), Some(2.0), None]);
    }
}
