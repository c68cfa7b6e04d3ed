//! Sums the counters by interface, rule and reason.

use std::{collections::HashMap, time::Duration};

use ratelimit_api::report::{Count, Part, Stats, Verdicts};

use crate::kernel::{Counter, Outcome};

/// Adds `counters` to `stats`. The rates come from the difference to `earlier`, which was read
/// `interval` ago.
pub fn stats(
    mut stats: Stats,
    counters: &[Counter],
    earlier: &[Counter],
    interval: Duration,
) -> Stats {
    fn key(counter: &Counter) -> (&str, Option<&str>, Outcome) {
        (&counter.interface, counter.rule_then_or_now(), counter.outcome)
    }
    let seconds = interval.as_secs_f64();
    let rate = |now: u64, then: u64| {
        if seconds > 0.0 { now.saturating_sub(then) as f64 / seconds } else { 0.0 }
    };
    let earlier: HashMap<_, _> =
        earlier.iter().map(|it| (key(it), (it.packets, it.bytes))).collect();
    for counter in counters {
        let (packets, bytes) = earlier.get(&key(counter)).copied().unwrap_or_default();
        let count = Count {
            packets: counter.packets,
            bytes: counter.bytes,
            packets_per_second: rate(counter.packets, packets),
            bytes_per_second: rate(counter.bytes, bytes),
        };
        if let Some(rule) = &counter.rule {
            add(Part::named(&mut stats.rules, rule), counter.outcome, count);
        }
        // A dry rule has counted these packets, but so has the rule that really dropped them.
        if !matches!(counter.outcome, Outcome::WouldDropToo(_)) {
            add(Part::named(&mut stats.interfaces, &counter.interface), counter.outcome, count);
            add(&mut stats.all, counter.outcome, count);
        }
    }
    Stats { interval_seconds: seconds, ..stats }
}

fn add(verdicts: &mut Verdicts, outcome: Outcome, count: Count) {
    let (sum, reasons, reason) = match outcome {
        Outcome::Passed => return verdicts.passed += count,
        Outcome::Dropped(reason) => (&mut verdicts.dropped, &mut verdicts.reasons, reason),
        Outcome::WouldDrop(reason) | Outcome::WouldDropToo(reason) => {
            (&mut verdicts.would_drop, &mut verdicts.would_drop_reasons, reason)
        }
    };
    *sum += count;
    *reasons.entry(reason.name().to_owned()).or_default() += count;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::Reason;

    fn counter(rule: Option<&str>, outcome: Outcome, packets: u64) -> Counter {
        let (interface, rule) = ("eth0".to_owned(), rule.map(str::to_owned));
        Counter { interface, rule, former_rule: None, outcome, packets, bytes: packets * 100 }
    }

    #[test]
    fn every_packet_counts_once_in_the_totals() {
        let dropped = |packets| counter(Some("default"), Outcome::Dropped(Reason::Rate), packets);
        let counters = [
            counter(Some("default"), Outcome::Passed, 20),
            dropped(12),
            counter(Some("trial"), Outcome::WouldDropToo(Reason::Rate), 12),
            counter(None, Outcome::Dropped(Reason::Denied), 5),
        ];
        let stats = stats(Stats::default(), &counters, &[dropped(2)], Duration::from_secs(2));
        let Verdicts { passed, dropped, would_drop, reasons, .. } = &stats.all;
        assert_eq!([passed.packets, dropped.packets, would_drop.packets], [20, 17, 0]);
        assert_eq!(reasons["rate"].packets_per_second, 5.0);
        assert_eq!(stats.interfaces[0].verdicts.dropped.bytes, 1700);
        assert_eq!(stats.rules[1].verdicts.would_drop.packets, 12);
    }
}
