//! What the TC program learns from the packets that leave, and what that does to those that arrive.

use ratelimit_dataplane::kernel::{Outcome, Reason};
use ratelimit_policy::model::Access;
use ratelimit_tests::{Framing, Packet, TcpFlags, ip};

use super::rig::{Forger, MILLISECOND, Rig, SECOND, server, tcp, udp};

const PEERS: [&str; 2] = ["203.0.113.7", "2001:db8::7"];
const MINUTE: u64 = 60 * SECOND;
/// Lets nothing through that is no reply.
const CLOSED: &str = "[[rule]]\nname = 'all'\naction = 'drop'";
const TRIES: u64 = 20;

/// Sends the packet that `arriving` answers, or that answers it.
fn send_opposite(rig: &mut Rig, arriving: &Packet) {
    rig.send(&arriving.clone().reversed());
}

fn is_exempt(rig: &mut Rig, packet: &Packet) -> bool {
    rig.passes(packet, TRIES) == TRIES
}

fn icmp(from: &str, [ipv4, ipv6]: [(u8, u8); 2]) -> Packet {
    let (kind, code) = if ip(from).is_ipv4() { ipv4 } else { ipv6 };
    Packet::icmp(ip(from), server(from), kind, code)
}

#[test]
fn a_request_exempts_exactly_its_own_replies() {
    let mut rig = Rig::new(CLOSED);
    for peer in PEERS {
        let neighbour = peer.replace("7", "8");
        let segment = |flags, from, to| tcp(peer, flags).ports(from, to);
        let (datagram, echo) = (udp(peer).ports(53, 1025), icmp(peer, [(0, 0), (129, 0)]));
        let replies = [
            datagram.clone(),
            segment(TcpFlags::SynAck, 443, 80),
            segment(TcpFlags::Ack, 443, 80),
            echo,
        ];
        assert_eq!(replies.each_ref().map(|it| rig.passes(it, TRIES)), [0; 4]);
        for request in [datagram, segment(TcpFlags::Syn, 443, 80), icmp(peer, [(8, 0), (128, 0)])] {
            send_opposite(&mut rig, &request);
        }
        for reply in replies {
            // Through both parsers.
            let tagged = reply.clone().vlans(&[1, 2, 3]);
            assert!(is_exempt(&mut rig, &reply) && is_exempt(&mut rig, &tagged), "{reply:?}");
        }
        for forged in [
            udp(peer).ports(54, 1025),
            udp(peer).ports(53, 1026),
            udp(peer).ports(443, 80),
            udp(&neighbour).ports(53, 1025),
            Packet::udp(ip(peer), ip(&neighbour)).ports(53, 1025),
            segment(TcpFlags::Ack, 53, 1025),
            segment(TcpFlags::Syn, 443, 80),
            icmp(peer, [(8, 0), (128, 0)]),
        ] {
            assert_eq!(rig.passes(&forged, TRIES), 0, "{forged:?}");
        }
    }
}

#[test]
fn replies_spend_no_tokens() {
    let mut rig = Rig::new("[default]\nrate = '3/hour'\ntotal = { rate = '3/hour' }");
    let reply = udp(PEERS[0]).ports(53, 1025);
    send_opposite(&mut rig, &reply);
    assert!(is_exempt(&mut rig, &reply));
    assert_eq!(rig.passes(&udp(PEERS[0]), TRIES), 3);
}

#[test]
fn flows_end_when_idle_or_reset() {
    let mut rig = Rig::new(CLOSED);
    let (datagram, segment) = (udp(PEERS[0]), |flags| tcp(PEERS[0], flags));
    for request in [datagram.clone(), segment(TcpFlags::Syn), segment(TcpFlags::Ack)] {
        send_opposite(&mut rig, &request);
    }
    // Its replies keep a stream alive.
    assert_eq!(rig.stream(&datagram, 10, 110 * SECOND).len(), 10);
    rig.now += 3 * MINUTE;
    assert_eq!(rig.passes(&datagram, 1), 0);
    rig.now += 4 * 24 * 60 * MINUTE;
    assert!(is_exempt(&mut rig, &segment(TcpFlags::Ack)));
    send_opposite(&mut rig, &segment(TcpFlags::Rst));
    assert_eq!(rig.passes(&segment(TcpFlags::Ack), 1), 0);
}

#[test]
fn a_flow_ends_when_the_host_says_that_its_port_is_closed() {
    let mut rig = Rig::new(CLOSED);
    for peer in PEERS {
        let (reply, quoted) = (udp(peer), udp(peer).bytes(Framing::Ip).unwrap());
        send_opposite(&mut rig, &reply);
        for (types, owed) in [([(3, 4), (2, 0)], 1), ([(3, 3), (1, 4)], 0)] {
            send_opposite(&mut rig, &icmp(peer, types).payload(&quoted));
            assert_eq!(rig.passes(&reply, 1), owed, "{peer}");
        }
    }
}

#[test]
fn only_an_explicit_deny_drops_replies() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "11.0.0.0/24").unwrap();
    for (inline, owed) in [("", [TRIES, TRIES, 0]), ("'11.0.0.2'", [TRIES, 0, 0])] {
        let mut rig =
            Rig::new(&format!("[deny]\nsources = [{inline}]\nfiles = [{:?}]", file.path()));
        rig.add_entry(Access::Deny, "11.0.0.3", MINUTE);
        let replies = ["11.0.0.1", "11.0.0.2", "11.0.0.3"].map(udp);
        assert_eq!(replies.each_ref().map(|it| rig.passes(it, TRIES)), [0; 3]);
        replies.iter().for_each(|it| send_opposite(&mut rig, it));
        assert_eq!(replies.map(|it| rig.passes(&it, TRIES)), owed);
    }
}

#[test]
fn a_client_stays_limited_although_it_is_answered() {
    // Under the second limit its packets pass on a lease, and the third makes the port busy.
    for (burst, crowd) in [(50, 0), (1000, 0), (1000, 2000)] {
        for peer in PEERS {
            let mut rig = Rig::new(&format!("[default]\nrate = 10\nburst = {burst}"));
            rig.forge(&mut Forger::new(9, 1), crowd, 0);
            let from_port = |port| udp(peer).ports(port, 9);
            // The first answer comes at once, or 10 s late to a client that has kept to one port.
            let (ports, is_late) =
                if ip(peer).is_ipv4() { ([1, 2, 3, 4, 53, 5], false) } else { ([53; 6], true) };
            for port in ports {
                assert_eq!(rig.passes(&from_port(port), 1), 1);
            }
            if !is_late {
                send_opposite(&mut rig, &from_port(53));
            }
            // It pauses, while the server goes on sending.
            for _ in 0..10 {
                rig.now += 10 * SECOND;
                send_opposite(&mut rig, &from_port(53));
                rig.now += MINUTE;
            }
            assert!(
                rig.passes(&from_port(53), 2 * burst) <= burst + burst / 100,
                "{peer} {burst} {crowd}"
            );
        }
    }
}

#[test]
fn no_flood_pushes_a_flow_out_or_frees_a_client() {
    let mut rig = Rig::new("new_sources = '10M/s'\n[default]\nrate = '1/hour'\nburst = 3");
    let [reply, query] = PEERS.map(udp);
    send_opposite(&mut rig, &reply);
    assert_eq!(rig.passes(&query, 3), 3);
    send_opposite(&mut rig, &query);
    // At so many ports that none is busy, so each packet leaves a mark.
    for port in 1000..5000 {
        rig.now += MILLISECOND;
        assert_eq!(
            rig.forge(
                &mut Forger::new(port, 1)
                    .in_network(11 + (port % 100) as u8)
                    .starting_at(u32::from(port) * 200),
                200,
                0
            ),
            200
        );
    }
    send_opposite(&mut rig, &query);
    assert_eq!([reply, query].map(|it| rig.passes(&it, TRIES)), [TRIES, 0]);
}

#[test]
fn errors_that_quote_a_flow_get_through_at_a_bounded_rate() {
    for (peer, router) in PEERS.into_iter().zip(["10.0.0.1", "fd00::1"]) {
        let mut rig = Rig::new(CLOSED);
        let about = |packet: &Packet, types| {
            let sent = packet.clone().reversed().bytes(Framing::Ip).unwrap();
            // The least that an error must quote.
            icmp(router, types).payload(&sent[..if ip(peer).is_ipv4() { 28 } else { 48 }])
        };
        let (too_big, expired) = ([(3, 4), (2, 0)], [(11, 0), (3, 0)]);
        let (own, accepted) = (udp(peer), tcp(peer, TcpFlags::Ack));
        assert_eq!([&own, &accepted].map(|it| rig.passes(&about(it, too_big), 1)), [0, 0]);
        [&own, &accepted].into_iter().for_each(|it| send_opposite(&mut rig, it));
        assert_eq!(rig.passes(&about(&own, expired), 40), 40);
        assert_eq!(rig.passes(&about(&accepted, too_big), 1000), 60);
        rig.now += SECOND;
        assert_eq!(rig.passes(&about(&own.clone().ports(1, 2), too_big), 1), 0);
        assert_eq!(rig.passes(&about(&own, too_big), 1), 1);
    }
}

fn fragments(packet: &Packet, identification: u16) -> Vec<Vec<u8>> {
    packet
        .clone()
        .identification(identification)
        .size(3000)
        .fragments(Framing::Ethernet, 1200)
        .unwrap()
}

#[test]
fn later_fragments_share_the_fate_of_the_first() {
    let limits = [
        "rate = '10/hour'",
        "bandwidth = '1B/s'\nbandwidth_burst = 10000",
        "total = { rate = '10/hour' }",
        "network = { rate = '10/hour' }",
    ];
    for (limit, peer) in limits.into_iter().flat_map(|it| PEERS.map(|peer| (it, peer))) {
        let mut rig = Rig::new(&format!(
            "[[rule]]\nname = 'answers'\nsource_ports = [53]\n{limit}
            [[rule]]\nname = 'ntp'\nsource_ports = [123]\naction = 'drop'
            [[rule]]\nname = 'strays'\nfragment = true\nrate = '2/hour'"
        ));
        let mut passes = |packet: &Packet, id| {
            Vec::from_iter(fragments(packet, id).iter().map(|it| rig.judge(it) == Outcome::Passed))
        };
        let fates = [1, 2, 3, 4, 5].map(|id| passes(&udp(peer).ports(53, 9), id));
        assert_eq!(fates, [true, true, true, false, false].map(|fate| vec![fate; 3]), "{limit}");
        assert_eq!(passes(&udp(peer).ports(123, 9), 6), [false; 3]);

        let reply = udp(peer).ports(53, 1025);
        rig.send_frame(&fragments(&reply.clone().reversed(), 1)[0]);
        assert!(fragments(&reply, 7).iter().all(|it| rig.judge(it) == Outcome::Passed));
        // No more pass than were paid for.
        let stray = &fragments(&reply, 3)[1];
        assert_eq!(rig.passes_of(std::iter::repeat_n(stray, 50), 0), 2);
    }
}

#[test]
fn a_connection_is_established_once_its_handshake_is_completed() {
    let mut rig =
        Rig::new("[[rule]]\nname = 'stray'\nports = [9]\nestablished = false\naction = 'drop'");
    for peer in PEERS {
        let (ack, right) = (|number| tcp(peer, TcpFlags::Ack).acknowledging(number), 2);
        assert_eq!(rig.outcome(&ack(right)), Outcome::Dropped(Reason::Rule));
        send_opposite(&mut rig, &tcp(peer, TcpFlags::SynAck));
        // A forger does not see the SYN-ACK, has one guess, and draws an ACK with it.
        assert_eq!(rig.passes(&ack(77), 1), 0);
        send_opposite(&mut rig, &ack(0));
        assert_eq!([77, right].map(|it| rig.passes(&ack(it), 1)), [0, 0]);

        send_opposite(&mut rig, &tcp(peer, TcpFlags::SynAck));
        assert_eq!([right, 77].map(|it| rig.passes(&ack(it), 1)), [1, 1]);
        assert_eq!(
            [tcp(peer, TcpFlags::Syn), ack(right).ports(1, 9)].map(|it| rig.passes(&it, 1)),
            [0, 0]
        );
        send_opposite(&mut rig, &tcp(peer, TcpFlags::Rst));
        assert_eq!(rig.passes(&ack(right), 1), 0);
    }
}

#[test]
fn drops_on_established_connections_are_noted() {
    let mut rig = Rig::new("[default]\nrate = '3/hour'");
    let [stray, client] = PEERS.map(|peer| tcp(peer, TcpFlags::Ack));
    assert_eq!(rig.passes(&stray, TRIES), 3);
    assert_eq!(rig.simulation.filter.established_drops(), []);
    send_opposite(&mut rig, &client);
    assert_eq!(rig.passes(&client, TRIES), 3);
    assert_eq!(rig.simulation.filter.established_drops(), [(Some("default".into()), 1)]);
}
