//! Tables and units.

use std::{fmt, io::Write, time::Duration};

use itertools::Itertools;
use ratelimit_policy::value::printable;
use tabwriter::TabWriter;
use unit_prefix::NumberPrefix;

/// Aligns lines whose cells are separated by tabs.
pub fn table(lines: impl IntoIterator<Item = String>) -> String {
    let mut writer = TabWriter::new(Vec::new()).minwidth(0);
    // Escaped before it is aligned, since an escape is wider than what it stands for.
    let write = |line: String| writeln!(writer, "{}", line.split('\t').map(printable).join("\t"));
    let aligned = (lines.into_iter().try_for_each(write).ok())
        .and_then(|()| writer.into_inner().ok())
        .expect("writing to memory cannot fail");
    String::from_utf8_lossy(&aligned).lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

/// Exact up to a million.
pub fn count(number: u64) -> String {
    if number < 1_000_000 { number.to_string() } else { scaled(number as f64, "", "") }
}

/// At most five characters, as in `12.3k`.
pub fn short(amount: f64) -> String {
    scaled(amount.round().max(amount.min(1.0)), "", "")
}

/// Three digits and an SI prefix, as in `1.23 MB`.
pub fn quantity(amount: f64, unit: &str) -> String {
    scaled(amount, " ", unit)
}

fn scaled(amount: f64, gap: &str, unit: &str) -> String {
    let (number, prefix) = match NumberPrefix::decimal(amount) {
        NumberPrefix::Standalone(number) if number.fract() == 0.0 => {
            return format!("{number}{gap}{unit}");
        }
        NumberPrefix::Standalone(number) => (number, ""),
        NumberPrefix::Prefixed(prefix, number) => (number, prefix.symbol()),
    };
    let decimals = usize::from(number < 100.0) + usize::from(number < 10.0);
    format!("{number:.decimals$}{gap}{prefix}{unit}")
}

pub fn seconds(seconds: u64) -> impl fmt::Display {
    humantime::format_duration(Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_short_and_small_counts_exact() {
        assert_eq!(count(999_999), "999999");
        assert_eq!(count(1_234_567), "1.23M");
        assert_eq!(quantity(0.0, "B"), "0 B");
        assert_eq!(quantity(0.25, "pps"), "0.25 pps");
        assert_eq!(quantity(45_600_000.0, "bit/s"), "45.6 Mbit/s");
    }
}
