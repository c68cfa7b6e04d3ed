//! Tap and tun interfaces.

use std::fs::File;

use anyhow::{Context, Result};
use libc::c_short;

use super::ioctl::{call, request_for};
use super::{Addresses, Family, Framing, SERVER_MAC, add_address, mac_text};
use crate::{Host, Sender};

/// Gives `host` a tap (Ethernet) or tun (IP) interface with the server addresses of `network`.
/// What the sender sends arrives on it, and it lasts as long as the sender.
pub fn tunnel(host: &Host, interface: &str, framing: Framing, network: u8) -> Result<Sender> {
    let file = host.run(|| open_tunnel(interface, framing))?;
    if framing == Framing::Ethernet {
        host.ip(&format!("link set {interface} address {}", mac_text(SERVER_MAC)))?;
    }
    host.ip(&format!("link set {interface} up"))?;
    for family in Family::BOTH {
        host.ip(&add_address(interface, Addresses::new(family, network).server))?;
    }
    Ok(Sender::to_tunnel(file, framing))
}

/// Makes a tap or tun interface that lasts as long as the file. Writes arrive on the interface.
fn open_tunnel(interface: &str, framing: Framing) -> Result<File> {
    let file = File::options().write(true).open("/dev/net/tun").context("no /dev/net/tun")?;
    let kind = if framing == Framing::Ethernet { libc::IFF_TAP } else { libc::IFF_TUN };
    let mut request = request_for(interface)?;
    request.ifr_ifru.ifru_flags = (kind | libc::IFF_NO_PI) as c_short;
    // SAFETY: this request holds no pointer.
    unsafe { call(&file, libc::TUNSETIFF, &mut request) }.context("cannot make a tunnel")?;
    Ok(file)
}
