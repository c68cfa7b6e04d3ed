//! What depends on the sending socket or on full tables, which the bytecode tests cannot set up.

use ratelimit_common::{
    address::Address,
    flow::{
        Departure, Flow, FlowId, FlowLine, FlowState, FlowTime, Segment, Sender, Table, Tracker,
    },
    policy::Transport,
    time::{Moment, SECOND},
};

struct Host {
    state: Box<FlowState>,
    lines: Box<[FlowLine]>,
    seconds: u64,
}

impl Host {
    fn new() -> Self {
        let lines = bytemuck::zeroed_slice_box(Table::ALL_LINES as usize);
        Self { state: bytemuck::zeroed_box(), lines, seconds: 0 }
    }

    fn tracker(&self) -> Tracker<'_, &[FlowLine]> {
        let now = FlowTime::of_moment(Moment(self.seconds * SECOND));
        Tracker { state: &self.state, lines: &self.lines, now }
    }

    /// Sends a datagram, and tells whether the flow is then the host's own.
    fn opens(&self, id: FlowId, sender: Sender) -> bool {
        self.tracker().send_datagram(id, || sender, || Departure::Own);
        self.tracker().is_own(id)
    }

    fn connect(&self, id: FlowId, departure: Departure) {
        [Segment::Syn, Segment::Ack]
            .into_iter()
            .for_each(|it| self.tracker().send_segment(id, it, departure));
    }
}

fn flow(protocol: u8, peer: u32, local_port: u16) -> FlowId {
    between(protocol, (1, local_port), (peer, 53))
}

fn between(
    protocol: u8,
    (local, local_port): (u32, u16),
    (remote, remote_port): (u32, u16),
) -> FlowId {
    let (local, remote) = (Address::ipv4(local), Address::ipv4(remote));
    Flow { local, remote, local_port, remote_port, protocol: protocol.into() }.id(0x5eed)
}

fn udp(peer: u32, local_port: u16) -> FlowId {
    flow(Transport::UDP, peer, local_port)
}

fn tcp(peer: u32) -> FlowId {
    flow(Transport::TCP, peer, 443)
}

#[test]
fn reflection_from_its_own_upstream_does_not_make_a_resolver_a_server() {
    for (pause, socket) in [(3, true), (26, false)] {
        let mut host = Host::new();
        (1024..=u16::MAX).for_each(|port| host.tracker().note_arrival(udp(2, port)));
        host.seconds += pause;
        let sender = |port: u16| if socket { Sender(port.into()) } else { Sender::UNKNOWN };
        assert!((1024..=u16::MAX).all(|port| host.opens(udp(2, port), sender(port))));
    }
}

#[test]
fn a_request_that_was_taken_for_an_answer_does_not_taint_the_next_socket() {
    let mut host = Host::new();
    host.tracker().note_arrival(udp(2, 1025));
    assert!(!host.opens(udp(2, 1025), Sender(1)));
    host.seconds += 3;
    assert!(host.opens(udp(2, 1025), Sender(2)));
}

#[test]
fn a_slow_answer_frees_no_client() {
    let mut host = Host::new();
    [2, 3].into_iter().for_each(|client| host.tracker().note_arrival(udp(client, 53)));
    assert!(!host.opens(udp(2, 53), Sender(1)));
    host.seconds += 60;
    assert!(!host.opens(udp(3, 53), Sender(1)));
    // It can still dial another peer from the same socket.
    assert!(host.opens(udp(4, 53), Sender(1)));
}

#[test]
fn floods_push_out_no_connection() {
    let mut host = Host::new();
    (0..20_000).for_each(|peer| host.connect(tcp(peer), Departure::Own));
    (20_000..40_000)
        .for_each(|peer| host.tracker().send_segment(tcp(peer), Segment::Data, Departure::Own));
    host.seconds += 3600;
    for forged in 1 << 20..2 << 20 {
        let tracker = host.tracker();
        tracker.send_segment(tcp(forged), Segment::SynAck(1), Departure::Own);
        tracker.send_segment(tcp(forged), Segment::Syn, Departure::Transit);
        tracker.note_arrival(udp(forged, 53));
        assert!(!host.opens(udp(forged, 53), Sender(1)));
    }
    assert!((0..20_000).all(|peer| host.tracker().is_own(tcp(peer))));
    assert!((20_000..40_000).all(|peer| host.tracker().is_established(tcp(peer), 0)));
}

#[test]
fn beyond_its_capacity_a_table_forgets_the_idlest_flows() {
    let (mut host, capacity) = (Host::new(), Table::OWN.capacity());
    assert_eq!(
        [Table::OWN, Table::ACCEPTED, Table::CLIENTS].map(Table::capacity).iter().sum::<u32>(),
        1_000_000
    );
    let tenth = |index: u32| {
        (index * capacity / 10..(index + 1) * capacity / 10).map(|peer| udp(peer, 1025))
    };
    for index in 0..30 {
        host.seconds += 1;
        assert!(tenth(index).all(|id| host.opens(id, Sender(1))));
    }
    let kept = |index| tenth(index).filter(|&id| host.tracker().is_own(id)).count() as u32;
    // By chance, one line in 10,000 gets too few later flows to fill it.
    assert!(
        kept(29) > capacity / 10 - 5 && kept(0) < capacity / 10_000,
        "{} {}",
        kept(29),
        kept(0)
    );
}

#[test]
fn a_client_that_was_found_late_stays_a_client() {
    let host = Host::new();
    assert!(host.opens(udp(2, 53), Sender::UNKNOWN));
    host.tracker().disown(udp(2, 53));
    assert!(!host.opens(udp(2, 53), Sender::UNKNOWN));
}

#[test]
fn an_answer_from_another_address_frees_no_client() {
    for sender in [Sender(1), Sender::UNKNOWN] {
        let (host, to) = (Host::new(), |local| between(Transport::UDP, (local, 53), (2, 9)));
        host.tracker().note_arrival(to(10));
        assert!(!host.opens(to(11), sender));
    }
}

#[test]
fn a_forwarded_datagram_is_an_answer_only_to_a_port_that_has_sent() {
    let (host, ports) =
        (Host::new(), |local, remote| between(Transport::UDP, (1, local), (2, remote)));
    host.tracker().note_arrival(ports(1025, 123));
    assert!(host.opens(ports(1025, 53), Sender::UNKNOWN));
    [7, 8].into_iter().for_each(|port| host.tracker().note_arrival(ports(53, port)));
    assert!(!host.opens(ports(53, 7), Sender::UNKNOWN));
}

#[test]
fn no_number_of_guesses_completes_a_handshake() {
    let host = Host::new();
    host.tracker().send_segment(tcp(2), Segment::SynAck(u32::MAX / 2), Departure::Own);
    assert!(!(0..100_000).any(|guess| host.tracker().is_established(tcp(2), guess)));
}

#[test]
fn answers_on_an_interface_without_a_filter_push_out_no_own_flow() {
    let mut host = Host::new();
    assert!((0..20_000).all(|peer| host.opens(udp(peer, 1025), Sender(1))));
    host.seconds += 100;
    for forged in 1 << 20..2 << 20 {
        host.tracker().send_datagram(udp(forged, 53), || Sender(2), || Departure::Unfiltered);
    }
    assert!((0..20_000).all(|peer| host.tracker().is_own(udp(peer, 1025))));
}
