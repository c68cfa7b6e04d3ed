//! The parts of a policy in words.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use anyhow::{Context, Error, Result};

use super::{Access, Action, BanPolicy, Limit, Limits, Match, Prefixes, Protocol, SharedLimit};
use crate::value::{Algorithm, ByteSize, Ports, Span, quoted, serde_as_text};

impl Protocol {
    pub const TCP: Self = Self::Number(6);
    pub const UDP: Self = Self::Number(17);
    const NAMES: [(&str, Self); 3] = [("tcp", Self::TCP), ("udp", Self::UDP), ("icmp", Self::Icmp)];
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = Self::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        named.map(|named| named.1).or(text.parse().ok().map(Self::Number)).with_context(|| {
            format!("{} is not a protocol; use tcp, udp, icmp or 0 to 255", quoted(text))
        })
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::TCP => f.pad("tcp"),
            Self::UDP => f.pad("udp"),
            Self::Icmp => f.pad("icmp"),
            Self::Number(number) => number.fmt(f),
        }
    }
}

serde_as_text!(Protocol, "a protocol");

impl fmt::Display for Limit {
    /// With the bursts in force, whether given or not.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let algorithm = self.algorithm.unwrap_or_default();
        let with_burst = |rate: String, burst: String| match algorithm.is_window() {
            true => rate,
            false => format!("{rate} burst {burst}"),
        };
        let mut parts = Vec::new();
        if let Some((rate, quota)) = self.rate.zip(self.packets()) {
            parts.push(with_burst(rate.to_string(), quota.burst.to_string()));
        }
        if let Some((bandwidth, quota)) = self.bandwidth.zip(self.bytes()) {
            let burst = ByteSize(quota.burst.try_into().map_err(|_| fmt::Error)?);
            parts.push(with_burst(bandwidth.to_string(), burst.to_string()));
        }
        if parts.is_empty() {
            return f.pad("no limit");
        }
        parts.extend((algorithm != Algorithm::TokenBucket).then(|| algorithm.to_string()));
        f.pad(&parts.join(", "))
    }
}

impl fmt::Display for SharedLimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Limit::from(*self).fmt(f)
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.total {
            None => self.source.fmt(f),
            Some(total) if self.source.is_limiting() => write!(f, "{}, total {total}", self.source),
            Some(total) => write!(f, "total {total}"),
        }
    }
}

impl Match {
    /// One phrase for each condition.
    pub fn conditions(&self) -> Vec<String> {
        let ports = |what: &str, ranges: &[RangeInclusive<u16>]| {
            let ranges: Vec<_> = ranges.iter().map(|r| Ports(r.clone()).to_string()).collect();
            (!ranges.is_empty()).then(|| format!("{what} {}", ranges.join(",")))
        };
        let flag = |what: &str, wanted: Option<bool>| {
            wanted.map(|wanted| if wanted { what.to_owned() } else { format!("not {what}") })
        };
        let protocol = self.protocol.map(|protocol| match protocol {
            Protocol::TCP | Protocol::UDP | Protocol::Icmp => protocol.to_string(),
            Protocol::Number(number) => format!("protocol {number}"),
        });
        let conditions = [
            protocol,
            ports("port", &self.ports),
            ports("source port", &self.source_ports),
            flag("syn", self.syn),
            flag("established", self.established),
            flag("fragment", self.fragment),
        ];
        conditions.into_iter().flatten().collect()
    }
}

impl fmt::Display for Prefixes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "IPv4 /{}, IPv6 /{}", self.ipv4, self.ipv6)
    }
}

impl fmt::Display for BanPolicy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (within, duration) = (Span(self.within), Span(self.duration));
        write!(f, "after {} drops within {within}, for {duration}", self.after)?;
        f.write_str(if self.fleet { ", in the whole fleet" } else { "" })
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Limit => "limit",
            Self::Pass => "pass",
            Self::Drop => "drop",
        })
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
        })
    }
}
