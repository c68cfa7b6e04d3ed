//! Asks the kernel which way it would send a packet.

use std::{io, net::IpAddr};

use netlink_packet_core::Parseable;
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage,
    route::{RouteAttribute, RouteMessage},
};

use crate::netlink::Requests;

pub struct Routes(Requests);

impl Routes {
    pub fn open() -> io::Result<Self> {
        Requests::open().map(Self)
    }

    /// The index of the interface that leads to `address`.
    pub fn way_to(&self, address: IpAddr) -> Option<u32> {
        let mut request = RouteMessage::default();
        (request.header.address_family, request.header.destination_prefix_length) = match address {
            IpAddr::V4(_) => (AddressFamily::Inet, 32),
            IpAddr::V6(_) => (AddressFamily::Inet6, 128),
        };
        request.attributes.push(RouteAttribute::Destination(address.into()));
        let answer = self.0.ask(RouteNetlinkMessage::GetRoute(request), 0).ok()?;
        let mut attributes = RouteMessage::parse(&answer[..]).ok()?.attributes.into_iter();
        attributes
            .find_map(|it| if let RouteAttribute::Oif(index) = it { Some(index) } else { None })
    }
}
