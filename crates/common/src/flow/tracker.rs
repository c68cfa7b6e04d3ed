//! What each packet does to the tables of flows, and what they say about one that arrives.

use bytemuck::Zeroable;

use super::{
    FlowId, FlowTime, Fragments, Lines, OwnFilter, ServedPorts, Table,
    table::{Entry, Found, Kind, SECOND},
};
use crate::{hash::mix, policy::Transport, shared::Word};

const NO_CHECK: u64 = 0;
/// An answer that comes within this time needs no other sign that it is one.
const AT_ONCE: u32 = 2 * SECOND;
/// For so long, NAT gives no request the addresses and ports of a datagram that came in.
const AVOIDED_BY_NAT: u32 = 25 * SECOND;

/// All but the tables' lines.
#[repr(C)]
#[derive(Zeroable)]
pub struct FlowState {
    /// Keys the hashes. It is chosen when the maps are created.
    pub seed: Word,
    _padding: [u64; 7],
    /// Token buckets for the ICMP errors that quote a flow, by a hash of its remote address.
    pub error_budgets: [Word; 64],
    pub own: OwnFilter,
    pub served: ServedPorts,
    pub fragments: Fragments,
}

/// What an arriving packet belongs to.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
pub struct Connection(pub u32);

impl Connection {
    pub const NONE: Self = Self(0);
    /// A TCP connection that another host has opened, and whose handshake was completed.
    pub const ESTABLISHED: Self = Self(1);
    /// A flow that the host has opened, so the packet is a reply.
    pub const OWN: Self = Self(2);
    /// A datagram whose first fragment was charged for all of it.
    pub const CHARGED: Self = Self(3);

    /// Whether the packet meets no limit.
    #[inline(always)]
    pub fn is_exempt(self) -> bool {
        self.0 >= Self::OWN.0
    }
}

/// What a TCP segment that the host sends does to its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Syn,
    /// With its sequence number.
    SynAck(u32),
    Reset,
    Fin,
    Data,
    Ack,
}

impl Segment {
    /// `flags` is the low byte of the header's.
    #[inline(always)]
    pub fn new(flags: u8, sequence: u32, has_payload: bool) -> Self {
        let [fin, syn, reset, ack] = [1, 2, 4, 0x10].map(|bit| flags & bit != 0);
        match () {
            () if reset => Self::Reset,
            () if syn && ack => Self::SynAck(sequence),
            () if syn => Self::Syn,
            () if fin => Self::Fin,
            () if has_payload => Self::Data,
            () => Self::Ack,
        }
    }
}

/// Where a packet that leaves has come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// From the host, or from behind it.
    Own,
    /// The same, but it leaves by an interface that has no filter, where clients leave no marks.
    Unfiltered,
    /// From another protected interface. It opens no flow, or a flood could fill that table.
    Transit,
}

/// The cookie of the socket that sends a datagram.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sender(pub u64);

impl Sender {
    /// For a forwarded packet, one of the kernel's tunnels, or one in a capture.
    pub const UNKNOWN: Self = Self(0);
}

#[derive(Clone, Copy)]
pub struct Tracker<'a, L> {
    pub state: &'a FlowState,
    pub lines: L,
    pub now: FlowTime,
}

impl<L: Lines> Tracker<'_, L> {
    /// Whether an arriving packet is a reply. Do not ask about a SYN.
    #[inline(always)]
    pub fn is_own(&self, id: FlowId) -> bool {
        let Some(found) = self.find_own(id) else { return false };
        // A stream may go on for long after one request.
        if found.is(Kind::DATAGRAMS) || found.is(Kind::UNFILTERED) {
            self.hold_own(id, found, Kind::DATAGRAMS);
        }
        true
    }

    /// For an arriving TCP segment with the ACK flag, of a connection that is not the host's own.
    #[inline(always)]
    pub fn is_established(&self, id: FlowId, acknowledged: u32) -> bool {
        let Some(found) = self.find(Table::ACCEPTED, id.hash()) else { return false };
        if !found.is(Kind::HALF_OPEN) {
            return found.exists();
        }
        // The client's first data comes before anything more is sent.
        let completes = found.entry.check() == handshake_check(id, acknowledged);
        if completes {
            found.set(Kind::OPEN, self.now);
        } else if found.entry.check() != NO_CHECK {
            // A forger gets one guess for each SYN.
            found.set_with(NO_CHECK, Kind::HALF_OPEN, self.now);
        }
        completes
    }

    /// Whether the host has sent a packet on this flow, other than a SYN-ACK.
    #[inline(always)]
    pub fn has_sent(&self, id: FlowId) -> bool {
        let is_tcp = id.protocol() == Transport::TCP;
        let (table, hash) =
            if is_tcp { (Table::ACCEPTED, id.hash()) } else { (Table::CLIENTS, id.client) };
        self.find_own(id).is_some()
            || self
                .find(table, hash)
                .is_some_and(|it| it.exists() && !it.is(Kind::HALF_OPEN) && !it.is(Kind::ARRIVED))
    }

    /// Call for each datagram that is let through and is no reply, unless its port is busy.
    #[inline(always)]
    pub fn note_arrival(&self, id: FlowId) {
        self.state.served.count_arrival(id.local_port(), self.now);
        let Some(mark) = self.find(Table::CLIENTS, id.client) else { return };
        if mark.is(Kind::ANSWERED) {
            mark.set(Kind::ANSWERED, self.now);
            return;
        }
        // If the client has just sent from another port too, the answer may go to either.
        let check = id.remote_port_check();
        let has_several =
            mark.exists() && mark.entry.check() != check && mark.entry.age(self.now) <= AT_ONCE;
        mark.set_with(if has_several { NO_CHECK } else { check }, Kind::ARRIVED, self.now);
    }

    #[inline(always)]
    pub fn send_segment(&self, id: FlowId, segment: Segment, departure: Departure) {
        if segment == Segment::Syn {
            if departure != Departure::Transit {
                self.open(id, Kind::OPENING);
            }
            return;
        }
        let own = self.find_own(id);
        let Some(found) = own.or_else(|| self.find(Table::ACCEPTED, id.hash())) else { return };
        let kind = match segment {
            Segment::Reset => return found.remove(),
            Segment::SynAck(sequence) if own.is_none() => {
                found.set_with(
                    handshake_check(id, sequence.wrapping_add(1)),
                    Kind::HALF_OPEN,
                    self.now,
                );
                return;
            }
            // A forged segment can draw such an ACK from a half-open connection.
            Segment::Ack if found.is(Kind::HALF_OPEN) => return,
            Segment::Fin => Kind::CLOSING,
            _ if found.is(Kind::CLOSING) => Kind::CLOSING,
            _ => Kind::OPEN,
        };
        if found.set(kind, self.now) && own.is_some() {
            self.state.own.hold(id, self.now.plus(kind.life()));
        }
    }

    /// A datagram opens a flow, unless it answers one that came in first.
    #[inline(always)]
    pub fn send_datagram(
        &self,
        id: FlowId,
        sender: impl FnOnce() -> Sender,
        departure: impl FnOnce() -> Departure,
    ) {
        if let Some(found) = self.find_own(id) {
            return self.hold_own(id, found, found.entry.kind());
        }
        let (served, port, now) = (&self.state.served, id.local_port(), self.now);
        let Some(mark) = self.find(Table::CLIENTS, id.client) else { return };
        // A short cut for a busy server.
        if served.was_busy(port, now) && served.has_answered_just_now(port, now) {
            mark.set(Kind::ANSWERED, now);
            return;
        }
        let sender = sender();
        let Some(server) = self.find(Table::CLIENTS, mix(self.state.seed.get() ^ sender.0)) else {
            return;
        };
        // A flood at random ports leaves marks too. So an old one counts only for a server.
        let (age, check) = (mark.entry.age(now), mark.entry.check());
        let is_answer = if !mark.exists() {
            served.has_answered(port, now) && mark.is_in_full_line(now)
        } else if sender != Sender::UNKNOWN {
            server.exists() || age <= AT_ONCE
        } else {
            served.has_answered(port, now)
                || mark.is(Kind::ANSWERED)
                || (check == id.remote_port_check() && age <= AVOIDED_BY_NAT)
                || (check == NO_CHECK && age <= AT_ONCE)
        };
        if is_answer || served.was_busy(port, now) {
            mark.set(Kind::ANSWERED, now);
            server.set(Kind::SERVER, now);
            served.note_answer(port, now);
            return;
        }
        match departure() {
            Departure::Own => self.open(id, Kind::DATAGRAMS),
            Departure::Unfiltered => self.open(id, Kind::UNFILTERED),
            Departure::Transit => {}
        }
    }

    /// The host has said that nothing listens at this UDP flow's port.
    #[inline(always)]
    pub fn refuse(&self, id: FlowId) {
        if let Some(found) = self.find_own(id) {
            found.remove();
        }
    }

    #[inline(always)]
    pub fn send_ping(&self, id: FlowId, departure: Departure) {
        if departure != Departure::Transit {
            self.open(id, Kind::DATAGRAMS);
        }
    }

    /// Adds a flow whose start was not seen. What the tables know of it already stands, except that
    /// a connection which was taken for a client's can become the host's own.
    pub fn adopt(&self, id: FlowId, is_own: bool) {
        let is_tcp = id.protocol() == Transport::TCP;
        let (table, hash, kind) = match (is_own, is_tcp) {
            _ if self.find_own(id).is_some() => return,
            (true, true) => return self.open(id, Kind::OPEN),
            (true, false) => return self.open(id, Kind::DATAGRAMS),
            (false, true) => (Table::ACCEPTED, id.hash(), Kind::OPEN),
            (false, false) => (Table::CLIENTS, id.client, Kind::ANSWERED),
        };
        self.find(table, hash).filter(|it| !it.exists()).map(|it| it.set(kind, self.now));
    }

    /// Adds a socket whose answers were not seen, so that its adopted clients stay clients.
    pub fn adopt_server(&self, socket: Sender) {
        if let Some(server) = self.find(Table::CLIENTS, mix(self.state.seed.get() ^ socket.0)) {
            server.set(Kind::SERVER, self.now);
        }
    }

    /// Adds a client's flow, also if an answer on it was taken for a request.
    pub fn disown(&self, id: FlowId) {
        self.refuse(id);
        self.adopt(id, false);
    }

    /// Forgets the host's own UDP flows and pings.
    pub fn forget_datagrams(&self) {
        Table::OWN.remove_all(&self.lines, &[Kind::DATAGRAMS, Kind::UNFILTERED]);
    }

    #[inline(always)]
    fn open(&self, id: FlowId, kind: Kind) {
        if let Some(found) = self.find(Table::OWN, id.hash()) {
            self.hold_own(id, found, kind);
        }
    }

    #[inline(always)]
    fn hold_own(&self, id: FlowId, found: Found, kind: Kind) {
        if found.set(kind, self.now) {
            self.state.own.hold(id, self.now.plus(kind.life()));
        }
    }

    /// `None` unless it exists.
    #[inline(always)]
    fn find_own(&self, id: FlowId) -> Option<Found<'_>> {
        if !self.state.own.may_hold(id, self.now) {
            return None;
        }
        self.find(Table::OWN, id.hash()).filter(|found| found.exists())
    }

    #[inline(always)]
    fn find(&self, table: Table, hash: u64) -> Option<Found<'_>> {
        Some(table.line(&self.lines, hash)?.find(hash, self.now))
    }
}

/// What only the receiver of the SYN-ACK knows. A guess is right once in 4,096.
#[inline(always)]
fn handshake_check(id: FlowId, acknowledged: u32) -> u64 {
    Entry::check_of(mix(id.hash() ^ u64::from(acknowledged))).max(NO_CHECK + 1)
}
