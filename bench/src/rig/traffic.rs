//! The kinds of traffic that the rig makes.

use anyhow::Result;
use ratelimit_lab::{Addresses, Family, Packet, TcpFlags};

use super::plan::Plan;

/// The IP packet in a frame of 64 bytes. TCP over IPv6 needs ten more.
pub const PACKET_BYTES: u64 = 50;

#[derive(Clone, Copy)]
pub struct Traffic {
    pub family: Family,
    pub senders: Senders,
    pub cpus: usize,
    pub aim: Aim,
}

/// All but the first could be replies to the host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aim {
    /// UDP to port 9.
    LowPort,
    /// UDP to [`Traffic::HIGH_PORT`].
    HighPort,
    UdpAtRandomHighPorts,
    AcksAtRandomHighPorts,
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

    /// UDP over IPv4, on one CPU.
    pub const fn of(senders: Senders) -> Self {
        Self { family: Family::V4, senders, cpus: 1, aim: Aim::LowPort }
    }

    /// How many sources come again and again.
    pub fn pool(self) -> u32 {
        match self.senders {
            Senders::Known(count) => count,
            Senders::New => 0,
        }
    }

    pub(super) fn plan(self) -> Plan {
        let ipv6 = (self.family == Family::V6).into();
        let high_ports = matches!(self.aim, Aim::UdpAtRandomHighPorts | Aim::AcksAtRandomHighPorts);
        Plan { pool: self.pool(), ipv6, high_ports: high_ports.into(), ..Plan::default() }
    }

    pub(super) fn frame(self) -> Result<Vec<u8>> {
        let Addresses { client, server, .. } = Addresses::new(self.family, 0);
        let packet = match self.aim {
            Aim::AcksAtRandomHighPorts => Packet::tcp(client, server, TcpFlags::Ack),
            Aim::HighPort => Packet::udp(client, server).ports(443, Self::HIGH_PORT),
            Aim::LowPort | Aim::UdpAtRandomHighPorts => Packet::udp(client, server),
        };
        packet.size(PACKET_BYTES as usize).frame()
    }
}
