//! Tells which connection each packet of a capture belongs to, with the filter's own tracker.

use std::net::IpAddr;

use ratelimit_common::flow::{
    Connection, Departure, Flow, FlowId, FlowLine, FlowState, FlowTime, Sender, Table, Tracker,
};
use ratelimit_policy::clock::Moment;
use schnellru::{ByLength, LruMap};

use super::{
    earlier::EarlierFlows,
    packet::{CapturedPacket, IcmpKind, TcpKind, Transport},
};

pub type Tables<'a> = Tracker<'a, &'a [FlowLine]>;

/// Fixed, so that a replay repeats exactly.
const SEED: u64 = 0x1319_8a2e_0370_7344;

pub struct Connections {
    state: Box<FlowState>,
    lines: Box<[FlowLine]>,
    earlier: EarlierFlows,
}

impl Connections {
    pub fn new() -> Self {
        let state: Box<FlowState> = bytemuck::zeroed_box();
        state.seed.set(SEED);
        let lines = bytemuck::zeroed_slice_box(Table::ALL_LINES as usize);
        Self { state, lines, earlier: EarlierFlows::new() }
    }

    pub fn sent(&mut self, at: Moment, packet: &CapturedPacket) {
        let Some(flow) = packet.headers.sent_flow() else { return };
        let (tables, id) = (tables(&self.state, &self.lines, at), flow.id(SEED));
        let transport = packet.headers.transport;
        if let Some(is_own) = self.earlier.guess_sent(at, transport)
            && !tables.has_sent(id)
        {
            tables.adopt(id, is_own);
        }
        match transport {
            Transport::Tcp(..) => tables.send_segment(id, packet.segment(), Departure::Own),
            Transport::Udp(_) => tables.send_datagram(id, || Sender::UNKNOWN, || Departure::Own),
            _ => tables.send_ping(id, Departure::Own),
        }
    }

    pub fn received(&mut self, at: Moment, packet: &CapturedPacket) -> Connection {
        let tables = tables(&self.state, &self.lines, at);
        let connection = look_up(&tables, packet);
        if connection == Connection::NONE
            && let Transport::Udp(ports) = packet.headers.transport
            && self.earlier.is_from_client(at, ports)
            && let Some(flow) = packet.headers.received_flow()
        {
            tables.note_arrival(flow.id(SEED));
        }
        connection
    }
}

fn tables<'a>(state: &'a FlowState, lines: &'a [FlowLine], at: Moment) -> Tables<'a> {
    Tracker { state, lines, now: FlowTime::of_moment(at) }
}

/// For an arriving packet. An ICMP error counts as a reply if the host has sent what it quotes.
pub fn look_up(tables: &Tables, packet: &CapturedPacket) -> Connection {
    let id = |flow: Flow| -> FlowId { flow.id(tables.state.seed.get()) };
    let transport = packet.headers.transport;
    if transport == Transport::Icmp(IcmpKind::Error) {
        let is_wanted = packet.quoted_flow().is_some_and(|flow| tables.has_sent(id(flow)));
        return if is_wanted { Connection::OWN } else { Connection::NONE };
    }
    let Some(id) = packet.headers.received_flow().map(id) else { return Connection::NONE };
    match transport {
        Transport::Tcp(_, TcpKind::Syn) => Connection::NONE,
        _ if tables.is_own(id) => Connection::OWN,
        Transport::Tcp(..) if tables.is_established(id, packet.acknowledged()) => {
            Connection::ESTABLISHED
        }
        _ => Connection::NONE,
    }
}

/// What the latest first fragments were, by their addresses and identification.
pub struct FirstFragments(LruMap<(IpAddr, IpAddr, u32), (Transport, Connection)>);

impl FirstFragments {
    pub fn new() -> Self {
        Self(LruMap::new(ByLength::new(1 << 13)))
    }

    /// What a packet counts as. A later fragment of a reply is a reply, and one of a UDP datagram
    /// is charged to the rule of its first.
    pub fn resolve(
        &mut self,
        packet: &CapturedPacket,
        found: Connection,
    ) -> (Transport, Connection) {
        let (headers, own) = (&packet.headers, (packet.headers.transport, found));
        let Some(fragment) = headers.fragment else { return own };
        let datagram = (headers.source, headers.destination, fragment.identification);
        if fragment.is_later {
            return self.0.peek(&datagram).copied().unwrap_or(own);
        }
        if matches!(own, (Transport::Udp(_), _) | (_, Connection::OWN)) {
            self.0.insert(datagram, own);
        }
        own
    }
}
