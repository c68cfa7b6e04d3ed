//! An address or a network.

use std::{fmt, net::IpAddr, str::FromStr};

use anyhow::{Error, Result, anyhow, ensure};
use ipnet::{IpNet, Ipv4Net};

use super::{quoted, serde_as_text};

/// A network without host bits. An IPv4-mapped IPv6 address is its IPv4 address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source(IpNet);

impl Source {
    pub fn net(self) -> IpNet {
        self.0
    }

    pub fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }

    /// The network as it was typed, with its host bits.
    pub(crate) fn parse_net(text: &str) -> Option<IpNet> {
        // Not ipnet's parser: that takes leading zeros, which other tools read as octal.
        let Some((address, length)) = text.split_once('/') else {
            return text.parse::<IpAddr>().ok().map(IpNet::from);
        };
        let address = address.parse().ok()?;
        match length.as_bytes() {
            [b'0'] | [b'1'..=b'9', ..] => match length.parse() {
                Ok(length) => IpNet::new(address, length).ok(),
                Err(_) if address.is_ipv4() => {
                    IpNet::with_netmask(address, length.parse().ok()?).ok()
                }
                Err(_) => None,
            },
            _ => None,
        }
    }

    /// Refuses a huge network with host bits. It is likely a truncated line: "/24" cut to "/2".
    pub(crate) fn checked(net: IpNet) -> Result<Self> {
        let short = net.prefix_len() < if net.addr().is_ipv4() { 8 } else { 16 };
        ensure!(
            !short || net == net.trunc(),
            "{net} looks cut off; if so large a network is meant, write {}",
            net.trunc()
        );
        Ok(net.into())
    }

    /// The error for `text`, which does not parse.
    pub(crate) fn refusal(text: &str) -> Error {
        let (address, length) = text.split_once('/').unwrap_or((text, ""));
        let numeric = text.chars().all(|c| matches!(c, '0'..='9' | '.' | '/'));
        let padded = |number: &str| number.len() > 1 && number.starts_with('0');
        let cause = if numeric && text.matches('.').count() >= 6 {
            "it looks like two entries run together; separate them"
        } else if numeric && text.split(['.', '/']).any(padded) {
            "a leading zero may mean octal or decimal; remove it"
        } else if address.parse::<IpAddr>().is_ok() && !length.is_empty() {
            "its prefix length must be 0 to 32 for IPv4, or 0 to 128 for IPv6"
        } else if text.parse::<std::net::SocketAddr>().is_ok() {
            "leave out the port"
        } else {
            "write it like 203.0.113.7, 203.0.113.0/24 or 2001:db8::/48"
        };
        anyhow!("{} is not an address or network: {cause}", quoted(text))
    }
}

impl From<IpNet> for Source {
    fn from(net: IpNet) -> Self {
        // ::ffff:0:0/96 itself stays IPv6. Bogon lists include it, and do not mean all of IPv4.
        let net = match (net.addr().to_canonical(), net) {
            (IpAddr::V4(address), IpNet::V6(net)) if net.prefix_len() > 96 => {
                Ipv4Net::new_assert(address, net.prefix_len() - 96).into()
            }
            _ => net,
        };
        Self(net.trunc())
    }
}

impl From<IpAddr> for Source {
    fn from(address: IpAddr) -> Self {
        IpNet::from(address).into()
    }
}

impl From<Source> for IpNet {
    fn from(source: Source) -> Self {
        source.0
    }
}

impl FromStr for Source {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        Self::checked(Self::parse_net(text).ok_or_else(|| Self::refusal(text))?)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0.prefix_len() == self.0.max_prefix_len() {
            self.0.addr().fmt(f)
        } else {
            f.pad(&self.0.to_string())
        }
    }
}

serde_as_text!(Source, "an address or network");
