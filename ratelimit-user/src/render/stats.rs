//! What `stats` prints.

use std::{collections::BTreeMap, fmt};

use ratelimit_api::report::{Count, Stats, Verdicts};
use ratelimit_policy::value::printable;

use super::{Render, text};

fn verdict_lines(verdicts: &Verdicts, scope: &str) -> Vec<String> {
    let by_reason = |reasons: &BTreeMap<String, Count>| {
        reasons
            .iter()
            .map(|(reason, count)| format!("\t  {reason}\t{}", count.text()))
            .collect::<Vec<_>>()
    };
    let mut lines = vec![
        format!("{scope}\tpassed\t{}", verdicts.passed.text()),
        format!("\tdropped\t{}", verdicts.dropped.text()),
    ];
    lines.extend(by_reason(&verdicts.reasons));
    if verdicts.would_drop.packets > 0 {
        lines.push(format!("\twould drop\t{}", verdicts.would_drop.text()));
        lines.extend(by_reason(&verdicts.would_drop_reasons));
    }
    lines
}

impl Render for Count {
    /// Four cells, separated by tabs.
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = [
            text::count(self.packets),
            text::quantity(self.bytes as f64, "B"),
            text::quantity(self.packets_per_second, "pps"),
            text::quantity(self.bytes_per_second * 8.0, "bit/s"),
        ];
        f.write_str(&cells.join("\t"))
    }
}

impl Render for Stats {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec!["\tVERDICT\tPACKETS\tBYTES\tRATE\tBANDWIDTH".to_owned()];
        if let [_, _, ..] | [] = self.interfaces[..] {
            lines.extend(verdict_lines(&self.all, "all"));
        }
        for (kind, parts) in [("interface", &self.interfaces), ("rule", &self.rules)] {
            lines.extend(
                parts
                    .iter()
                    .flat_map(|it| verdict_lines(&it.verdicts, &format!("{kind} {}", it.name))),
            );
        }
        writeln!(f, "{}", text::table(lines))?;
        established_drops(self).try_for_each(|line| writeln!(f, "{line}"))?;
        write!(f, "Rates are averages over {:.1}s.", self.interval_seconds)
    }
}

/// A sentence for each rule whose drops have hit established connections.
pub fn established_drops(stats: &Stats) -> impl Iterator<Item = String> {
    let by_rule = stats.rules.iter().filter_map(|it| Some((&it.name, it.established_drops?)));
    let unruled = stats.established_drops.saturating_sub(by_rule.clone().map(|it| it.1).sum());
    let causes = by_rule.map(|(name, count)| (format!("rule {}", printable(name)), count));
    causes.chain([("denies and bans".to_owned(), unruled)]).filter(|it| it.1 > 0).map(
        |(cause, count)| {
            format!(
                "Drops by {cause} hit established TCP connections: at least {}.",
                text::count(count)
            )
        },
    )
}
