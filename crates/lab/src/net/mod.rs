//! The interfaces of lab hosts, and their addresses.

mod backlog;
mod ioctl;
#[cfg(feature = "testing")]
mod tunnel;
mod wire;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[cfg(feature = "testing")]
pub use tunnel::tunnel;
pub use wire::{Wire, WireOptions};

/// Every interface of a protected host has this address, so that a frame fits any of them.
pub(crate) const SERVER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub(crate) const CLIENT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

/// What the frames of an interface start with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Ethernet,
    Ip,
}

/// The addresses on one network of the lab, from the ranges set aside for tests.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub server: IpAddr,
    pub client: IpAddr,
    /// The server's default route. It is the client's host under another address, because the
    /// limiter spares gateways.
    pub gateway: IpAddr,
}

impl Addresses {
    /// `198.18.NETWORK.0/24` or `2001:2:0:NETWORK::/64`.
    pub fn new(family: Family, network: u8) -> Self {
        let v4 = |last| Ipv4Addr::new(198, 18, network, last).into();
        let v6 = |last| Ipv6Addr::new(0x2001, 2, 0, network.into(), 0, 0, 0, last).into();
        let router = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0xfe).into();
        match family {
            Family::V4 => Self { server: v4(1), client: v4(2), gateway: v4(254) },
            Family::V6 => Self { server: v6(1), client: v6(2), gateway: router },
        }
    }
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// The `ip` command that gives `interface` an address, usable at once.
fn add_address(interface: &str, address: IpAddr) -> String {
    let suffix = if address.is_ipv4() { "24" } else { "64 nodad" };
    format!("address add {address}/{suffix} dev {interface}\n")
}

fn mac_text(mac: [u8; 6]) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}
