//! What a limit means for transfers over established TCP connections.

use std::ops::RangeInclusive;

use super::{Config, RuleConfig};
use crate::model::{Action, Limit, Limits, Match, Protocol};

/// An upload fills its packets.
const PACKET_BYTES: f64 = 1500.0;

impl Config {
    /// In words, the uploads that `limits` allow in the rule `name`, if it meets any.
    pub fn tcp_note(&self, name: &str, limits: &Limits) -> Option<String> {
        let position = self.rules.iter().position(|it| it.rule.name == name)?;
        let (earlier, rule) = (&self.rules[..position], &self.rules[position].rule);
        let is_reached = !earlier.iter().any(|it| takes_transfers_of(it, &rule.matches));
        if rule.action != Action::Limit || !matches_transfers(&rule.matches) || !is_reached {
            return None;
        }
        let each = bits_per_second(&limits.source).map(|it| (it, "each client"));
        let all = limits.total.and_then(|total| bits_per_second(&total.into()));
        let all = all.map(|it| (it, "all clients together"));
        let (bits, whom) = each.into_iter().chain(all).min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(format!("over TCP, rule {name} allows about {} of upload for {whom}", speed(bits)))
    }
}

fn matches_transfers(matches: &Match) -> bool {
    matches.protocol.is_none_or(|protocol| protocol == Protocol::TCP)
        && matches.syn != Some(true)
        && matches.established != Some(false)
        && matches.fragment != Some(true)
}

/// Whether `earlier` leaves no established connection to a rule with the conditions `later`.
fn takes_transfers_of(earlier: &RuleConfig, later: &Match) -> bool {
    let RuleConfig { rule, from: None, to: None, .. } = earlier else { return false };
    !rule.dry_run
        && matches_transfers(&rule.matches)
        && covers(&rule.matches.ports, &later.ports)
        && covers(&rule.matches.source_ports, &later.source_ports)
}

fn covers(outer: &[RangeInclusive<u16>], inner: &[RangeInclusive<u16>]) -> bool {
    let is_covered = |range: &RangeInclusive<u16>| {
        outer.iter().any(|it| it.contains(range.start()) && it.contains(range.end()))
    };
    outer.is_empty() || !inner.is_empty() && inner.iter().all(is_covered)
}

fn bits_per_second(limit: &Limit) -> Option<f64> {
    let quotas = [(limit.packets(), PACKET_BYTES), (limit.bytes(), 1.0)];
    let speeds = quotas.into_iter().filter_map(|(quota, bytes)| {
        quota.map(|it| it.count as f64 * bytes * 8.0 / it.period.as_secs_f64())
    });
    speeds.reduce(f64::min)
}

fn speed(bits: f64) -> String {
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, prefix) = units.into_iter().find(|it| bits >= it.0).unwrap_or((1.0, ""));
    let tenths = if bits < 10.0 * unit { 10.0 } else { 1.0 };
    format!("{} {prefix}bit/s", (bits / unit * tenths).round() / tenths)
}

#[cfg(test)]
mod tests {
    use crate::testing::config;

    fn note(text: &str) -> Option<String> {
        let config = config(text);
        let rule = &config.rules.last().unwrap().rule;
        let rule = config.rules.iter().map(|it| &it.rule).find(|it| it.name == "x").unwrap_or(rule);
        config.tcp_note(&rule.name, &rule.limits)
    }

    #[test]
    fn the_lowest_limit_is_given_as_a_speed() {
        for (limit, expected) in [
            ("rate = 1000", "about 12 Mbit/s of upload for each client"),
            ("rate = 1000\nbandwidth = '2500kbit'", "about 2.5 Mbit/s of upload for each client"),
            ("rate = '30/min'", "about 6 kbit/s of upload for each client"),
            ("total = { rate = '100k' }", "about 1.2 Gbit/s of upload for all clients together"),
        ] {
            let note = note(&format!("[default]\n{limit}")).unwrap();
            assert!(note.ends_with(expected), "{note}");
        }
    }

    #[test]
    fn a_rule_that_no_transfer_reaches_has_no_note() {
        let rule = |keys| format!("[[rule]]\nname = 'x'\nrate = 5\n{keys}");
        for keys in ["protocol = 'udp'", "syn = true", "established = false", "fragment = true"] {
            assert_eq!(note(&rule(keys)), None, "{keys}");
        }
        for (keys, is_reached) in [
            ("established = true", false),
            ("ports = ['80-443']", false),
            ("ports = [80]", true),
            ("established = true\ndry_run = true", true),
            ("from = ['192.0.2.1']", true),
        ] {
            let later = rule("ports = [80, 443]");
            let text = format!("[[rule]]\nname = 'a'\naction = 'pass'\n{keys}\n{later}");
            assert_eq!(note(&text).is_some(), is_reached, "{keys}");
        }
    }
}
