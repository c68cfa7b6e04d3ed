//! The host's addresses, gateways and tunnel peers.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result};
use netlink_packet_core::Parseable;
use netlink_packet_route::{
    RouteNetlinkMessage,
    address::{AddressAttribute, AddressMessage},
    route::{RouteAddress, RouteAttribute, RouteMessage, RouteVia},
};
use ratelimit_policy::model::HostFacts;

use super::Interfaces;
use crate::netlink;

pub fn facts() -> Result<HostFacts> {
    Ok(HostFacts {
        addresses: addresses()?.into_iter().collect(),
        gateways: gateways()?.into_iter().collect(),
        tunnel_peers: tunnel_peers()?.into_iter().collect(),
    })
}

/// The addresses of all interfaces, and the far ends of point-to-point links.
fn addresses() -> Result<BTreeSet<IpAddr>> {
    netlink::dump(RouteNetlinkMessage::GetAddress(AddressMessage::default()), |payload| {
        let attributes = AddressMessage::parse(payload).into_iter().flat_map(|it| it.attributes);
        attributes.filter_map(|attribute| match attribute {
            AddressAttribute::Local(address) | AddressAttribute::Address(address) => Some(address),
            _ => None,
        })
    })
    .context("cannot list the host's addresses")
}

/// The next hops of the routes in all tables.
fn gateways() -> Result<BTreeSet<IpAddr>> {
    netlink::dump(RouteNetlinkMessage::GetRoute(RouteMessage::default()), |payload| {
        RouteMessage::parse(payload).map(|route| next_hops(&route.attributes)).unwrap_or_default()
    })
    .context("cannot list the host's routes")
}

fn next_hops(attributes: &[RouteAttribute]) -> Vec<IpAddr> {
    let of_attribute = |attribute: &RouteAttribute| match attribute {
        RouteAttribute::Gateway(RouteAddress::Inet(hop))
        | RouteAttribute::Via(RouteVia::Inet(hop)) => vec![IpAddr::from(*hop)],
        RouteAttribute::Gateway(RouteAddress::Inet6(hop))
        | RouteAttribute::Via(RouteVia::Inet6(hop)) => vec![IpAddr::from(*hop)],
        RouteAttribute::MultiPath(paths) => {
            paths.iter().flat_map(|path| next_hops(&path.attributes)).collect()
        }
        _ => Vec::new(),
    };
    attributes.iter().flat_map(of_attribute).collect()
}

fn tunnel_peers() -> Result<BTreeSet<IpAddr>> {
    Ok(Interfaces::read()?.iter().filter_map(|it| Some(it.tunnel?.remote)).collect())
}
