//! Rates and bursts of packets.

use std::{fmt, num::NonZeroU64, str::FromStr, time::Duration};

use anyhow::{Context, Error, Result, ensure};

use super::{
    Span,
    number::{Decimal, MAX_COUNT},
    quoted, serde_as_text,
};

const MAX_PER_SECOND: u128 = 100_000_000;
const SECOND: Duration = Duration::from_secs(1);
const MIN_PERIOD: Duration = Duration::from_millis(1);
const MAX_PERIOD: Duration = Duration::from_hours(30 * 24);
const PERIODS: [(&str, Duration); 7] = [
    ("day", Duration::from_hours(24)),
    ("hour", Duration::from_hours(1)),
    ("min", Duration::from_mins(1)),
    ("s", SECOND),
    ("ms", Duration::from_millis(1)),
    ("us", Duration::from_micros(1)),
    ("ns", Duration::from_nanos(1)),
];

/// `count` packets in every `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub count: NonZeroU64,
    pub period: Duration,
}

/// A number of packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Burst(pub NonZeroU64);

impl Rate {
    pub const fn per_second(count: NonZeroU64) -> Self {
        Self { count, period: SECOND }
    }

    /// The rate with decimals, such as 2.5/s, if it was typed that way.
    fn as_fraction(&self) -> Option<String> {
        if self.period.subsec_nanos() == 0 || self.period <= SECOND {
            return None;
        }
        PERIODS[..4].iter().rev().find_map(|(name, unit)| {
            let count = self.count.get() as f64 * unit.div_duration_f64(self.period);
            let text = format!("{}/{name}", (count * 1e4).round() / 1e4);
            (text.parse().ok() == Some(*self)).then_some(text)
        })
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let shown = quoted(text);
        let (amount, period) = amount_and_period(text).with_context(|| {
            format!("{shown} is not a rate of packets; write it like 1000/s, 50k/s or 100/10s")
        })?;
        ensure!(amount.0 > 0, "a rate cannot be zero; to drop everything, use deny or a drop rule");
        let count = Decimal(amount.0.saturating_add(Decimal::ONE - 1))
            .count(MAX_COUNT)
            .with_context(|| format!("{shown} counts over 10^12 packets; use a shorter period"))?;
        // 2.5/s becomes 3 in 1.2 s and not 5 in 2 s, because the count is also the default burst.
        let nanos = period.as_nanos() * u128::from(count.get()) * Decimal::ONE / amount.0;
        let period = Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX));
        ensure!(
            (MIN_PERIOD..=MAX_PERIOD).contains(&period),
            "the period of {shown} is out of range; use one from 1ms to 30 days"
        );
        ensure!(
            u128::from(count.get()) * SECOND.as_nanos() <= MAX_PER_SECOND * nanos,
            "{shown} is too high; use at most 100M/s"
        );
        Ok(Self { count, period })
    }
}

fn amount_and_period(text: &str) -> Option<(Decimal, Duration)> {
    let (amount, period) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p.trim())));
    let (number, unit) = Decimal::split(amount)?;
    let lower = unit.to_ascii_lowercase();
    let (prefix, period) = match (lower.strip_suffix("pps"), period) {
        (Some(prefix), None) => (prefix, SECOND),
        // "5m" is refused, since it could mean minutes or millions.
        (None, None) if unit != "m" => (&*lower, SECOND),
        (None, Some(period)) if period.starts_with(|c: char| c.is_ascii_digit()) => {
            (&*lower, period.parse::<Span>().ok()?.0)
        }
        (None, Some(unit)) => (&*lower, format!("1{unit}").parse::<Span>().ok()?.0),
        _ => return None,
    };
    Some((number.times(multiplier(prefix)?), period))
}

fn multiplier(prefix: &str) -> Option<u64> {
    match prefix.trim_end() {
        "" => Some(1),
        "k" | "K" => Some(1_000),
        "m" | "M" => Some(1_000_000),
        "g" | "G" => Some(1_000_000_000),
        _ => None,
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(text) = self.as_fraction() {
            return f.pad(&text);
        }
        let nanos = self.period.as_nanos();
        let (name, unit) = (PERIODS.iter())
            .find(|(_, unit)| nanos.is_multiple_of(unit.as_nanos()))
            .expect("a period is a whole number of nanoseconds");
        f.pad(&match nanos / unit.as_nanos() {
            1 => format!("{}/{name}", self.count),
            units => format!("{}/{units}{name}", self.count),
        })
    }
}

impl FromStr for Burst {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Decimal::split(text)
            .and_then(|(number, prefix)| Some(number.times(multiplier(prefix)?)))
            .filter(|number| number.is_whole())
            .and_then(|number| number.count(MAX_COUNT))
            .map(Self)
            .with_context(|| {
                format!("{} is not a burst; give a number of packets from 1 to 10^12", quoted(text))
            })
    }
}

impl fmt::Display for Burst {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(Rate, "a rate such as \"1000/s\"");
serde_as_text!(Burst, "a number of packets");
