//! A veth pair between two hosts.

use std::net::{IpAddr, Ipv6Addr};

use anyhow::Result;

use super::backlog::flush_backlogs;
use super::{Addresses, CLIENT_MAC, Family, Framing, SERVER_MAC, add_address, ioctl, mac_text};
use crate::{Host, Receiver, Sender, Tally, wait_until};

const SERVER_LINK_LOCAL: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1));

#[derive(Clone, Copy, Debug)]
pub struct WireOptions {
    /// Names both ends `ethNETWORK`, and selects their [`Addresses`].
    pub network: u8,
    pub mtu: u16,
    /// Use ARP and neighbour discovery. Without, the wire carries only what is sent on purpose.
    pub discovery: bool,
}

impl Default for WireOptions {
    fn default() -> Self {
        Self { network: 0, mtu: 1500, discovery: false }
    }
}

/// A cable from a client's host to a server's. Each has its default route over it, and neither
/// forwards, so replies to forged sources end at the client.
#[derive(Debug)]
pub struct Wire {
    server: Host,
    client: Host,
    interface: String,
    options: WireOptions,
}

impl Wire {
    /// A wire with a new host at each end.
    pub fn new(options: WireOptions) -> Result<Self> {
        Self::connect(&Host::new()?, &Host::new()?, options)
    }

    pub fn connect(server: &Host, client: &Host, options: WireOptions) -> Result<Self> {
        let interface = format!("eth{}", options.network);
        let peer = client.net_path();
        server.ip(&format!("link add {interface} type veth peer name {interface} netns {peer}"))?;
        let wire = Self { server: server.clone(), client: client.clone(), interface, options };
        wire.bring_up(server, SERVER_MAC)?;
        wire.bring_up(client, CLIENT_MAC)?;

        server.ip(&add_address(&wire.interface, SERVER_LINK_LOCAL))?;
        for family in Family::BOTH {
            let ends = wire.addresses(family);
            let (near, far) = ([ends.server], [ends.client, ends.gateway]);
            wire.route(server, &near, &far, CLIENT_MAC, ends.gateway)?;
            wire.route(client, &far, &near, SERVER_MAC, ends.server)?;
        }
        // The kernel notices a carrier in the background, and sends nothing until then.
        for host in [server, client] {
            let show = format!("link show {}", wire.interface);
            wait_until("the wire's carrier", || Ok(host.ip(&show)?.contains("state UP")))?;
        }
        Ok(wire)
    }

    pub fn server(&self) -> &Host {
        &self.server
    }

    pub fn client(&self) -> &Host {
        &self.client
    }

    /// The name of both ends.
    pub fn interface(&self) -> &str {
        &self.interface
    }

    pub fn addresses(&self, family: Family) -> Addresses {
        Addresses::new(family, self.options.network)
    }

    /// Sends from the client's end.
    pub fn sender(&self) -> Result<Sender> {
        Sender::open(&self.client, &self.interface)
    }

    /// Counts what the server's end lets in from now on.
    pub fn receiver(&self) -> Result<Receiver> {
        Receiver::open(&self.server, &self.interface, Framing::Ethernet)
    }

    /// Runs `send`, which returns how many frames it sent, and tells what the server let in.
    pub fn deliver(&self, send: impl FnOnce(&Sender) -> Result<u64>) -> Result<Tally> {
        let (sender, receiver) = (self.sender()?, self.receiver()?);
        let expected = self.arrived()? + send(&sender)?;
        wait_until("the frames to arrive", || Ok(self.arrived()? >= expected))?;
        flush_backlogs(&self.client)?;
        receiver.take()
    }

    /// How many frames the server's end has taken off the wire, whatever XDP made of them.
    pub fn arrived(&self) -> Result<u64> {
        self.server_statistic("rx_packets")
    }

    /// How many frames the server has sent.
    pub fn returned(&self) -> Result<u64> {
        self.server_statistic("tx_packets")
    }

    fn server_statistic(&self, name: &str) -> Result<u64> {
        let counter = format!("/sys/class/net/{}/statistics/{name}", self.interface);
        Ok(self.server.read(counter)?.trim().parse()?)
    }

    fn bring_up(&self, host: &Host, mac: [u8; 6]) -> Result<()> {
        let Self { interface, options: WireOptions { mtu, discovery, .. }, .. } = self;
        // Without ARP, IPv6 also announces no multicast groups.
        let (mac, arp) = (mac_text(mac), if *discovery { "on" } else { "off" });
        host.write(format!("/proc/sys/net/ipv6/conf/{interface}/router_solicitations"), "0")?;
        host.run(|| ioctl::disable_offloads(interface))?;
        host.ip(&format!(
            "link set {interface} address {mac} mtu {mtu} arp {arp} addrgenmode none
             link set {interface} up"
        ))?;
        Ok(())
    }

    fn route(
        &self,
        host: &Host,
        own: &[IpAddr],
        neighbours: &[IpAddr],
        their_mac: [u8; 6],
        gateway: IpAddr,
    ) -> Result<()> {
        let (interface, mac) = (&self.interface, mac_text(their_mac));
        let mut script: String = own.iter().map(|&own| add_address(interface, own)).collect();
        if !self.options.discovery {
            for address in neighbours {
                script += &format!("neighbour replace {address} lladdr {mac} dev {interface}\n");
            }
        }
        let metric = u16::from(self.options.network) + 1;
        script += &format!("route add default via {gateway} dev {interface} metric {metric}");
        host.ip(&script).map(drop)
    }
}
