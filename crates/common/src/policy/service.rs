//! Which rules a packet's protocol and ports allow: three table reads, however many rules exist.

use bytemuck::{Pod, Zeroable};

use super::RuleSet;
use crate::opaque::element;

/// How a packet presents its transport header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Plain,
    /// TCP with SYN and without ACK.
    Syn,
    /// TCP of a connection whose handshake was completed. No header says so.
    Established,
    LaterFragment,
    /// The protocol has ports, but the packet ends before them or before TCP's flags.
    Hidden,
}

/// A protocol number and a [`Shape`].
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Transport(u16);

impl Transport {
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    /// Not even the protocol can be read.
    pub const UNKNOWN: Self = Self(5 << 8);
    pub const COUNT: usize = 2048;

    #[inline(always)]
    pub const fn new(protocol: u8, shape: Shape) -> Self {
        Self((shape as u16) << 8 | protocol as u16)
    }

    /// TCP, UDP, DCCP, SCTP and UDP-Lite all start with their two ports.
    #[inline(always)]
    pub fn has_ports(protocol: u8) -> bool {
        matches!(protocol, Self::TCP | Self::UDP | 33 | 132 | 136)
    }

    #[inline(always)]
    pub fn hides_ports(self) -> bool {
        self.0 >= Self::new(0, Shape::Hidden).0
    }

    #[inline(always)]
    pub fn protocol(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }
}

/// Ports that the same rules match are one class.
pub const MAX_PORT_CLASSES: usize = 1024;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PortTable {
    pub class_of: [u16; 1 << 16],
    pub rules_of: [RuleSet; MAX_PORT_CLASSES],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Services {
    /// For a packet without ports this holds no rule that asks for some.
    pub transports: [RuleSet; Transport::COUNT],
    /// The same for transports that no rule tells apart: at ports for which no rule has `syn` or
    /// `established`, and at the others. So a client's SYNs usually share the cache entry of its other packets.
    pub transport_classes: [[u16; Transport::COUNT]; 2],
    pub ports: PortTable,
    pub source_ports: PortTable,
}

impl Services {
    /// Packets with the same number, and the same class of source port, get the same verdicts.
    #[inline(always)]
    pub fn class(&self, transport: Transport, port: u16) -> u64 {
        let class = self.ports.class(port);
        let transports = &self.transport_classes[usize::from(class / PortTable::READS_TCP_STATE)];
        u64::from(class) << 12 | u64::from(transports[transport.index()])
    }

    #[inline(always)]
    pub fn reads_tcp_state(&self, port: u16) -> bool {
        self.ports.class(port) >= PortTable::READS_TCP_STATE
    }

    /// The rules that match, or that could if the ports are hidden.
    #[inline(always)]
    pub fn rules(&self, transport: Transport, source_port: u16, port: u16) -> RuleSet {
        let rules = &self.transports[transport.index()];
        if transport.hides_ports() {
            return *rules;
        }
        rules.and(self.ports.rules(port)).and(self.source_ports.rules(source_port))
    }
}

impl PortTable {
    /// The top bit of a class says that one of its rules has `syn` or `established`.
    pub const READS_TCP_STATE: u16 = 1 << 15;

    #[inline(always)]
    pub fn class(&self, port: u16) -> u16 {
        *element(&self.class_of, port)
    }

    #[inline(always)]
    fn rules(&self, port: u16) -> &RuleSet {
        element(&self.rules_of, self.class(port))
    }
}
