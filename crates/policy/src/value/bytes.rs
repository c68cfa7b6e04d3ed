//! Bandwidths and sizes.

use std::{fmt, num::NonZeroU64, str::FromStr};

use anyhow::{Context, Error, Result, bail, ensure};

use super::{
    number::{Decimal, MAX_COUNT, scaled},
    quoted, serde_as_text,
};

/// 1 Tbit/s.
const MAX_BANDWIDTH: u64 = 125_000_000_000;
const PREFIXES: [(&str, u64); 5] =
    [("", 1), ("k", 1_000), ("M", 1_000_000), ("G", 1_000_000_000), ("T", 1_000_000_000_000)];

/// Bytes a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bandwidth(pub NonZeroU64);

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ByteSize(pub NonZeroU64);

/// Splits `"KiB"` into 1024 and `"B"`.
fn split_prefix(unit: &str) -> (u64, &str) {
    let power = (PREFIXES.iter().skip(1))
        .position(|(name, _)| unit.get(..1).is_some_and(|first| first.eq_ignore_ascii_case(name)));
    let Some(power) = power.map(|position| position + 1) else { return (1, unit) };
    match unit[1..].strip_prefix(['i', 'I']) {
        Some(rest) => (1 << (10 * power), rest),
        None => (PREFIXES[power].1, &unit[1..]),
    }
}

/// The bytes in `number` of `unit`, or `None` if that is no unit of bits or bytes.
fn bytes(number: Decimal, unit: &str) -> Result<Option<Decimal>> {
    let (factor, base) = split_prefix(unit);
    // In all capitals or all lower case, as in MBPS or mb, the case does not tell bits from bytes.
    if base == "BPS" || base == "b" && !unit.starts_with(char::is_uppercase) {
        bail!("{} may mean bits or bytes; write kbit or Mbit, or kB or MB", quoted(unit));
    }
    let amount = number.times(factor);
    Ok(match (base, &*base.to_ascii_lowercase()) {
        ("B" | "Bps", _) | (_, "byte" | "bytes") => Some(amount),
        (_, "b" | "bps" | "bit" | "bits") => Some(Decimal(amount.0 / 8)),
        _ => None,
    })
}

impl FromStr for Bandwidth {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let shown = quoted(text);
        let unknown = || format!("{shown} is not a bandwidth; write it like 10Mbit/s or 2MB/s");
        let (number, unit) = Decimal::split(text).with_context(unknown)?;
        let unit = match unit.split_once('/') {
            Some((unit, period)) => {
                ensure!(matches!(period.trim(), "s" | "sec" | "second"), unknown());
                unit.trim_end()
            }
            None => unit,
        };
        let bytes = bytes(number, unit)?.with_context(unknown)?.count(MAX_BANDWIDTH);
        bytes.map(Self).with_context(|| format!("{shown} is out of range; use 8bit/s to 1Tbit/s"))
    }
}

impl fmt::Display for Bandwidth {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{}bit/s", scaled(self.0.get().saturating_mul(8), &PREFIXES)))
    }
}

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let shown = quoted(text);
        let unknown = || format!("{shown} is not a size; write it like 1500, 64KB or 1MiB");
        let (number, unit) = Decimal::split(text).with_context(unknown)?;
        ensure!(!unit.ends_with("ps"), unknown());
        let bytes = match split_prefix(unit) {
            (factor, "") => number.times(factor),
            _ => bytes(number, unit)?.with_context(unknown)?,
        };
        let bytes = bytes.count(MAX_COUNT);
        bytes.map(Self).with_context(|| format!("{shown} is out of range; use 1 byte to 1TB"))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{}B", scaled(self.0.get(), &PREFIXES)))
    }
}

serde_as_text!(Bandwidth, "a bandwidth such as \"10Mbit/s\"");
serde_as_text!(ByteSize, "a size such as \"64KB\"");
