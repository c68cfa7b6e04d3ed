//! What the policy needs to know about this host.

use std::net::IpAddr;

use super::AddressRange;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostFacts {
    pub addresses: Vec<IpAddr>,
    pub gateways: Vec<IpAddr>,
    /// The remote addresses of its GRE, IPIP, SIT and ip6tnl tunnels.
    pub tunnel_peers: Vec<IpAddr>,
}

/// The addresses that a deny from a file or a fleet must never cover.
pub struct OwnAddresses(Vec<(IpAddr, &'static str)>);

impl OwnAddresses {
    pub fn of(host: &HostFacts) -> Self {
        let addresses = host.addresses.iter().map(|address| (address.to_canonical(), "address"));
        let gateways = host.gateways.iter().map(|address| (address.to_canonical(), "gateway"));
        let mut all: Vec<_> = addresses.chain(gateways).collect();
        all.sort_unstable();
        Self(all)
    }

    /// The reason why `range` must not be denied, if there is one.
    pub fn objection(&self, range: AddressRange) -> Option<String> {
        let (first, last) = range.ends();
        let (address, kind) = self.0.get(self.0.partition_point(|own| own.0 < first))?;
        (*address <= last).then(|| format!("it covers this host's {kind} {address}"))
    }
}
