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
    /// TCP ACKs to random high ports, instead of UDP to port 9.
    pub acks: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Senders {
    /// Each packet is from one of this many, at random.
    Known(u32),
    /// Each packet is from an address that was never seen.
    New,
}

impl Traffic {
    /// UDP over IPv4, on one CPU.
    pub const fn of(senders: Senders) -> Self {
        Self { family: Family::V4, senders, cpus: 1, acks: false }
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
        Plan { pool: self.pool(), ipv6, high_ports: self.acks.into(), ..Plan::default() }
    }

    pub(super) fn frame(self) -> Result<Vec<u8>> {
        let Addresses { client, server, .. } = Addresses::new(self.family, 0);
        let packet = match self.acks {
            true => Packet::tcp(client, server, TcpFlags::Ack),
            false => Packet::udp(client, server),
        };
        packet.size(PACKET_BYTES as usize).frame()
    }
}
