//! Tap and tun interfaces.

use anyhow::Result;

use super::{Addresses, Family, Framing, SERVER_MAC, add_address, ioctl, mac_text};
use crate::{Host, Sender};

/// Gives `host` a tap (Ethernet) or tun (IP) interface with the server addresses of `network`.
/// What the sender sends arrives on it, and it lasts as long as the sender.
pub fn tunnel(host: &Host, interface: &str, framing: Framing, network: u8) -> Result<Sender> {
    let file = host.run(|| ioctl::open_tunnel(interface, framing))?;
    if framing == Framing::Ethernet {
        host.ip(&format!("link set {interface} address {}", mac_text(SERVER_MAC)))?;
    }
    host.ip(&format!("link set {interface} up"))?;
    for family in Family::BOTH {
        host.ip(&add_address(interface, Addresses::new(family, network).server))?;
    }
    Ok(Sender::to_tunnel(file, framing))
}
