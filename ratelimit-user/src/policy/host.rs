//! What the policy needs to know about this host.

use std::{net::IpAddr, ops::RangeInclusive};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostFacts {
    pub addresses: Vec<IpAddr>,
    pub gateways: Vec<IpAddr>,
    /// The local ports of connections that the host opens.
    pub ephemeral_ports: RangeInclusive<u16>,
}

impl Default for HostFacts {
    /// A host without addresses, with Linux's default ports.
    fn default() -> Self {
        Self { addresses: Vec::new(), gateways: Vec::new(), ephemeral_ports: 32768..=60999 }
    }
}
