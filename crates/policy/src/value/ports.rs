//! A port or a range of ports.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use anyhow::{Error, Result, bail, ensure};

use super::{quoted, serde_as_text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ports(pub RangeInclusive<u16>);

impl FromStr for Ports {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
        let (Ok(first), Ok(last)) = (first.trim().parse(), last.trim().parse()) else {
            bail!("{} is not a port; write 0 to 65535, or a range like \"80-90\"", quoted(text));
        };
        ensure!(first <= last, "the range {first}-{last} is backwards; write {last}-{first}");
        Ok(Self(first..=last))
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.0.start(), self.0.end()) {
            (first, last) if first == last => first.fmt(f),
            (first, last) => write!(f, "{first}-{last}"),
        }
    }
}

serde_as_text!(Ports, "a port or a range of ports");
