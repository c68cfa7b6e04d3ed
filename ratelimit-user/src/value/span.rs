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
        let Ok(time) = humantime::parse_duration(&text.to_lowercase()) else {
            bail!("{shown} is not a time; write it like 90s, 10m or \"1h 30m\"");
        };
        ensure!(
            !time.is_zero() && time <= 10 * Self::YEAR,
            "{shown} is out of range; use a time above zero and up to 10 years"
        );
        Ok(Self(time))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&humantime::format_duration(self.0).to_string())
    }
}

serde_as_text!(Span, "a time such as \"10m\"");
