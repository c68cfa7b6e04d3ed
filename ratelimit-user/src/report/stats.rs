//! The counters, summed by interface, rule and reason.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    ops::AddAssign,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::text;
use crate::kernel::{Counter, Outcome};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    #[serde(flatten)]
    pub all: Verdicts,
    /// Without the packets that no rule judged, such as those of allowed and denied sources.
    pub rules: Vec<Part>,
    pub interfaces: Vec<Part>,
    /// The time that the rates are averages of.
    pub interval_seconds: f64,
}

/// One rule or interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    #[serde(flatten)]
    pub verdicts: Verdicts,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdicts {
    pub passed: Count,
    pub dropped: Count,
    pub would_drop: Count,
    /// Adds up to `dropped`.
    pub reasons: BTreeMap<String, Count>,
    /// Adds up to `would_drop`.
    pub would_drop_reasons: BTreeMap<String, Count>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Count {
    pub packets: u64,
    pub bytes: u64,
    pub packets_per_second: f64,
    pub bytes_per_second: f64,
}

impl Stats {
    /// Lists these rules and interfaces first and in this order, also if they count nothing.
    pub fn new<'a>(
        rules: impl IntoIterator<Item = &'a String>,
        interfaces: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        Self {
            rules: rules.into_iter().map(|name| Part::new(name)).collect(),
            interfaces: interfaces.into_iter().map(|name| Part::new(name)).collect(),
            ..Self::default()
        }
    }

    /// Adds `counters`, with their rates since `earlier`, which were read `interval` before.
    pub fn with(mut self, counters: &[Counter], earlier: &[Counter], interval: Duration) -> Self {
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
                Part::named(&mut self.rules, rule).add(counter.outcome, count);
            }
            // Those packets are counted a second time, as dropped.
            if !matches!(counter.outcome, Outcome::WouldDropToo(_)) {
                Part::named(&mut self.interfaces, &counter.interface).add(counter.outcome, count);
                self.all.add(counter.outcome, count);
            }
        }
        Self { interval_seconds: seconds, ..self }
    }
}

impl Part {
    fn new(name: &str) -> Self {
        Self { name: name.to_owned(), verdicts: Verdicts::default() }
    }

    fn named<'a>(parts: &'a mut Vec<Self>, name: &str) -> &'a mut Verdicts {
        let position = parts.iter().position(|part| part.name == name).unwrap_or_else(|| {
            parts.push(Self::new(name));
            parts.len() - 1
        });
        &mut parts[position].verdicts
    }
}

impl Verdicts {
    fn add(&mut self, outcome: Outcome, count: Count) {
        let (sum, reasons, reason) = match outcome {
            Outcome::Passed => return self.passed += count,
            Outcome::Dropped(reason) => (&mut self.dropped, &mut self.reasons, reason),
            Outcome::WouldDrop(reason) | Outcome::WouldDropToo(reason) => {
                (&mut self.would_drop, &mut self.would_drop_reasons, reason)
            }
        };
        *sum += count;
        *reasons.entry(reason.name().to_owned()).or_default() += count;
    }

    fn lines(&self, scope: &str) -> Vec<String> {
        let by_reason = |reasons: &BTreeMap<String, Count>| {
            reasons
                .iter()
                .map(|(reason, count)| format!("\t  {reason}\t{count}"))
                .collect::<Vec<_>>()
        };
        let mut lines = vec![
            format!("{scope}\tpassed\t{}", self.passed),
            format!("\tdropped\t{}", self.dropped),
        ];
        lines.extend(by_reason(&self.reasons));
        if self.would_drop.packets > 0 {
            lines.push(format!("\twould drop\t{}", self.would_drop));
            lines.extend(by_reason(&self.would_drop_reasons));
        }
        lines
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.packets += other.packets;
        self.bytes += other.bytes;
        self.packets_per_second += other.packets_per_second;
        self.bytes_per_second += other.bytes_per_second;
    }
}

impl fmt::Display for Count {
    /// As four cells.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = [
            text::count(self.packets),
            text::quantity(self.bytes as f64, "B"),
            text::quantity(self.packets_per_second, "pps"),
            text::quantity(self.bytes_per_second * 8.0, "bit/s"),
        ];
        f.write_str(&cells.join("\t"))
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec!["\tVERDICT\tPACKETS\tBYTES\tRATE\tBANDWIDTH".to_owned()];
        if let [_, _, ..] | [] = self.interfaces[..] {
            lines.extend(self.all.lines("all"));
        }
        for (kind, parts) in [("interface", &self.interfaces), ("rule", &self.rules)] {
            lines.extend(
                parts.iter().flat_map(|it| it.verdicts.lines(&format!("{kind} {}", it.name))),
            );
        }
        write!(f, "{}\nRates are averages over {:.1}s.", text::table(lines), self.interval_seconds)
    }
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
        let stats = Stats::default().with(&counters, &[dropped(2)], Duration::from_secs(2));
        let Verdicts { passed, dropped, would_drop, reasons, .. } = &stats.all;
        assert_eq!([passed.packets, dropped.packets, would_drop.packets], [20, 17, 0]);
        assert_eq!(reasons["rate"].packets_per_second, 5.0);
        assert_eq!(stats.interfaces[0].verdicts.dropped.bytes, 1700);
        assert_eq!(stats.rules[1].verdicts.would_drop.packets, 12);
    }
}
