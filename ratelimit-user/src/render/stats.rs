//! What `stats` prints.

use std::{collections::BTreeMap, fmt};

use ratelimit_api::report::{Count, Stats, Verdicts};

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
        write!(f, "{}\nRates are averages over {:.1}s.", text::table(lines), self.interval_seconds)
    }
}
