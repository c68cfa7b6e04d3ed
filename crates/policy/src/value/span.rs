//! Lengths of time.

use std::{fmt, str::FromStr, time::Duration};

use anyhow::{Error, Result, bail, ensure};

use super::{quoted, serde_as_text};

/// A time of more than zero and at most ten years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub Duration);

impl Span {
    pub const YEAR: Duration = Duration::from_hours(8766);
}

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let shown = quoted(text);
        ensure!(
            !text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M"),
            "the M in {shown} may mean minutes or months; write min or months"
        );
        let Some(time) = sum_of_parts(&text.trim().to_lowercase()) else {
            bail!("{shown} is not a time; write it like 90s, 10m or \"1h 30m\"");
        };
        ensure!(
            !time.is_zero() && time <= 10 * Self::YEAR,
            "{shown} is out of range; use a time above zero and up to 10 years"
        );
        Ok(Self(time))
    }
}

/// Parses each number and unit separately. Given the whole text, humantime would read "1 30m" as
/// 130 minutes, and panic on some huge sums.
fn sum_of_parts(text: &str) -> Option<Duration> {
    let mut parts =
        text.as_bytes().chunk_by(|a, b| !a.is_ascii_alphabetic() || b.is_ascii_alphabetic());
    parts.try_fold(Duration::ZERO, |sum, part| {
        let part = str::from_utf8(part).ok()?;
        let number = part.trim_end_matches(char::is_alphabetic).trim();
        let time = humantime::parse_duration(part).ok().filter(|_| !number.contains(' '))?;
        Some(sum.saturating_add(time))
    })
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&humantime::format_duration(self.0).to_string())
    }
}

serde_as_text!(Span, "a time such as \"10m\"");
