//! The kinds of traffic that the rig makes.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::RangeInclusive,
};

use anyhow::Result;
use ratelimit_lab::{Addresses, Family, Framing, Packet, TcpFlags};

use super::plan::{Plan, Service, address_bits, ipv6_prefix};

/// The IP packet in a frame of 64 bytes. TCP over IPv6 needs ten more.
pub const PACKET_BYTES: u64 = 50;
/// Linux's default range of ephemeral ports.
pub const HIGH_PORTS: RangeInclusive<u16> = 32768..=60999;

#[derive(Clone, Copy)]
pub struct Traffic {
    pub family: Family,
    pub senders: Senders,
    pub cpus: usize,
    pub aim: Aim,
    pub vlan: bool,
    /// Packets a second on each CPU. `None` is as fast as the program runs.
    pub pace: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Aim {
    /// UDP to one port.
    Port(u16),
    /// `None` is UDP.
    RandomHighPorts(Option<TcpFlags>),
    /// Of UDP to one port: the first of a datagram's, or those that follow.
    Fragments { first: bool },
    /// Clients of whom a few send most, in packets of [`Traffic::MIXED_SIZES`].
    Clients { services: &'static [Share], flood: Option<(Senders, &'static Share)> },
}

/// A part of some traffic.
pub struct Share {
    /// Of 64.
    pub weight: usize,
    /// `None` is UDP.
    pub tcp: Option<TcpFlags>,
    pub source_ports: RangeInclusive<u16>,
    pub ports: RangeInclusive<u16>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Senders {
    /// Each packet is from one of this many, at random.
    Known(u32),
    /// Each packet is from an address that was never seen.
    New,
}

impl Traffic {
    pub const HIGH_PORT: u16 = 51_820;
    const MIXED_SIZES: [usize; 4] = [80, 120, 300, 1200];
    const HALVINGS: u32 = 7;
    /// The heaviest of [`Aim::Clients`] sends so many times as much as the average one.
    pub const HEAVIEST_CLIENT: u32 = (1 << (Self::HALVINGS + 1)) / (Self::HALVINGS + 1);

    /// UDP over IPv4, on one CPU.
    pub const fn of(senders: Senders) -> Self {
        Self { family: Family::V4, senders, cpus: 1, aim: Aim::Port(9), vlan: false, pace: None }
    }

    /// How many sources come again and again.
    pub fn pool(self) -> u32 {
        self.senders.pool()
    }

    /// Whether some packets are from addresses that were never seen.
    pub fn has_new_sources(self) -> bool {
        self.senders == Senders::New
            || matches!(self.aim, Aim::Clients { flood: Some((Senders::New, _)), .. })
    }

    pub(super) fn plan(self) -> Plan {
        let (ipv6, vlan) = ((self.family == Family::V6).into(), self.vlan.into());
        let mut plan = Plan { pool: self.pool(), ipv6, vlan, has_services: 1, ..Plan::default() };
        let replies =
            |tcp| Share { weight: 64, tcp, source_ports: 443..=443, ports: HIGH_PORTS }.service();
        let services = plan.services.as_flattened_mut();
        match self.aim {
            Aim::Port(_) | Aim::Fragments { .. } => plan.has_services = 0,
            Aim::RandomHighPorts(tcp) => services.fill(replies(tcp)),
            Aim::Clients { services: shares, flood } => {
                let all = shares
                    .iter()
                    .flat_map(|share| std::iter::repeat_n(share.service(), share.weight));
                services.iter_mut().zip(all.cycle()).for_each(|(place, service)| *place = service);
                plan.halvings = Self::HALVINGS;
                if let Some((senders, share)) = flood {
                    (plan.flood_share, plan.flood_pool, plan.flood) =
                        (255, senders.pool(), share.service());
                }
            }
        }
        plan
    }

    /// A frame that the host has sent on each of the clients' connections.
    pub fn earlier_departures(self) -> impl Iterator<Item = Result<Vec<u8>>> {
        let services = if let Aim::Clients { services, .. } = self.aim { services } else { &[] };
        let Addresses { client, server, .. } = Addresses::new(self.family, 0);
        let address = move |bits| match client {
            IpAddr::V4(_) => IpAddr::from(Ipv4Addr::from_bits(bits)),
            // The driver leaves the low half as it is.
            IpAddr::V6(it) => Ipv6Addr::from_bits(
                u128::from(ipv6_prefix(bits)) << 64 | u128::from(it.to_bits() as u64),
            )
            .into(),
        };
        services.iter().filter(|share| share.is_connection()).flat_map(move |share| {
            (0..self.pool()).map(address_bits).map(address).map(move |client| {
                let packet = share
                    .tcp
                    .map_or(Packet::udp(server, client), |it| Packet::tcp(server, client, it));
                packet.ports(*share.ports.start(), *share.source_ports.start()).frame()
            })
        })
    }

    /// The frames that the driver rewrites, which take turns.
    pub(super) fn frames(self) -> Result<Vec<Vec<u8>>> {
        let Addresses { client, server, .. } = Addresses::new(self.family, 0);
        let (udp, tcp) = (Packet::udp(client, server), Packet::tcp(client, server, TcpFlags::Ack));
        let small = &[PACKET_BYTES as usize][..];
        let (packet, sizes) = match self.aim {
            Aim::Port(port) => (udp.ports(443, port), small),
            Aim::RandomHighPorts(None) => (udp, small),
            Aim::RandomHighPorts(_) => (tcp, small),
            Aim::Fragments { first } => {
                return Ok(vec![
                    udp.size(3000).fragments(Framing::Ethernet, 1232)?.remove((!first).into()),
                ]);
            }
            Aim::Clients { .. } => (tcp, &Self::MIXED_SIZES[..]),
        };
        let packet = packet.vlans(if self.vlan { &[100] } else { &[] });
        sizes.iter().map(|&size| packet.clone().size(size).frame()).collect()
    }
}

impl Senders {
    fn pool(self) -> u32 {
        match self {
            Self::Known(count) => count,
            Self::New => 0,
        }
    }
}

impl Share {
    /// Whether each client sends it on one flow, which the host knows.
    fn is_connection(&self) -> bool {
        self.source_ports.len() == 1 && self.ports.len() == 1
    }

    fn service(&self) -> Service {
        let (protocol, tcp_flags) = match self.tcp {
            None => (17, 0),
            Some(TcpFlags::Syn) => (6, 0x02),
            Some(TcpFlags::SynAck) => (6, 0x12),
            Some(_) => (6, 0x10),
        };
        let range = |ports: &RangeInclusive<u16>| [*ports.start(), ports.len() as u16];
        Service {
            protocol,
            tcp_flags,
            source_ports: range(&self.source_ports),
            ports: range(&self.ports),
            _padding: 0,
        }
    }
}
