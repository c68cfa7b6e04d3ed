//! The ends of GRE, IPIP, SIT and ip6tnl tunnels.

use std::net::IpAddr;

use netlink_packet_core::NlasIterator;

/// A tunnel that carries IP packets straight in IP or GRE, to and from one peer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tunnel {
    pub local: Option<IpAddr>,
    pub remote: IpAddr,
}

/// The numbers of a tunnel's attributes, from linux/if_tunnel.h.
struct Attributes {
    local: u16,
    remote: u16,
    encapsulation: u16,
}

const GRE: Attributes = Attributes { local: 6, remote: 7, encapsulation: 14 };
const IP_IN_IP: Attributes = Attributes { local: 2, remote: 3, encapsulation: 15 };

impl Tunnel {
    /// From a link's `IFLA_INFO_KIND` and `IFLA_INFO_DATA`. `None` also for a tunnel without a
    /// single peer, and for one that is wrapped in UDP.
    pub(super) fn parse(kind: &str, data: &[u8]) -> Option<Self> {
        let attributes = match kind {
            "gre" | "ip6gre" => GRE,
            "ipip" | "sit" | "ip6tnl" => IP_IN_IP,
            _ => return None,
        };
        let value = |number| {
            let mut all = NlasIterator::new(data).map_while(Result::ok);
            all.find(|it| it.kind() == number).map(|it| it.value().to_vec())
        };
        let address = |number| {
            let bytes = value(number)?;
            let ipv4 = <[u8; 4]>::try_from(&*bytes).map(IpAddr::from);
            let address = ipv4.or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from)).ok()?;
            (!address.is_unspecified() && !address.is_multicast()).then_some(address)
        };
        let in_udp = value(attributes.encapsulation).is_some_and(|kind| kind != [0, 0]);
        let remote = address(attributes.remote).filter(|_| !in_udp)?;
        Some(Self { local: address(attributes.local), remote })
    }
}
