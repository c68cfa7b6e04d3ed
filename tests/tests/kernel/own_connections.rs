//! Which packets count as replies to the host, judged by what its real sockets have sent.

use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use ratelimit_tests::{Family, Packet, TcpFlags, Testbed};
use socket2::{Domain, SockRef, Socket, Type};

const TRIES: usize = 8;
const HIGH_PORT: u16 = 45_000;

/// A TCP connection and a connected UDP socket of the protected host.
struct Connections {
    tcp: (TcpStream, TcpStream),
    udp: UdpSocket,
    _resolver: UdpSocket,
}

impl Connections {
    fn open(bed: &Testbed, family: Family) -> Self {
        let ends = bed.wire.addresses(family);
        let listener = bed.client.run(|| Ok(TcpListener::bind((ends.client, 0))?)).unwrap();
        let own = bed.server.run(|| Ok(TcpStream::connect(listener.local_addr()?)?)).unwrap();
        let udp = bed.server.run(|| Ok(UdpSocket::bind((ends.server, 0))?)).unwrap();
        let resolver = bed.client.run(|| Ok(UdpSocket::bind((ends.client, 53))?)).unwrap();
        udp.connect((ends.client, 53)).unwrap();
        udp.send(b"?").unwrap();
        Self { tcp: (own, listener.accept().unwrap().0), udp, _resolver: resolver }
    }

    fn replies(&self) -> [Packet; 2] {
        let (tcp, udp) = (&self.tcp.0, &self.udp);
        [
            segment(tcp.peer_addr().unwrap(), tcp.local_addr().unwrap(), TcpFlags::Ack),
            datagram(udp.peer_addr().unwrap(), udp.local_addr().unwrap()),
        ]
    }
}

fn segment(from: SocketAddr, to: SocketAddr, flags: TcpFlags) -> Packet {
    Packet::tcp(from.ip(), to.ip(), flags).ports(from.port(), to.port())
}

fn datagram(from: SocketAddr, to: SocketAddr) -> Packet {
    Packet::udp(from.ip(), to.ip()).ports(from.port(), to.port())
}

/// Uses up the limit of the client's host, and leaves that verdict in the cache.
fn exhaust(bed: &Testbed, family: Family) {
    let packet = bed.udp(&bed.wire.addresses(family).client.to_string()).ports(53, HIGH_PORT);
    bed.passes(&packet, TRIES);
    assert_eq!(bed.passes(&packet, TRIES), 0);
}

/// A port of the client, and `port` of the protected host.
fn ends(bed: &Testbed, family: Family, port: u16) -> (SocketAddr, SocketAddr) {
    let ends = bed.wire.addresses(family);
    ((ends.client, 53).into(), (ends.server, port).into())
}

#[test]
fn only_deny_drops_replies() {
    let policies = [
        ("rate", "default.rate = '1/hour'"),
        ("bandwidth", "default = { bandwidth = '8bit', bandwidth_burst = 1 }"),
        ("network", "default.network.rate = '1/hour'"),
        ("total", "default.total.rate = '1/hour'"),
        ("rule", "[[rule]]\nname = 'all'\naction = 'drop'"),
        ("new_source", "[[rule]]\nname = 'few'\nrate = '1/hour'\nnew_sources = '1/hour'"),
        ("banned", "default = { rate = '1/hour', ban = { after = 2, within = '1h', for = '1h' } }"),
    ];
    let bed = Testbed::new();
    let _daemon = bed.start("");
    let connections = Family::BOTH.map(|family| Connections::open(&bed, family));
    let replies: Vec<_> = connections.iter().flat_map(Connections::replies).collect();
    for (reason, policy) in policies {
        bed.write_config(policy);
        bed.ok("reload");
        for stranger in ["203.0.113.1", "203.0.113.2"] {
            bed.passes(&bed.udp(stranger), 2);
        }
        Family::BOTH.into_iter().for_each(|family| exhaust(&bed, family));
        assert!(bed.json("stats")["reasons"][reason]["packets"].as_u64() > Some(0), "{reason}");
        for reply in &replies {
            assert_eq!(bed.passes(reply, TRIES), TRIES, "{reason}: {reply:?}");
        }
        Family::BOTH.into_iter().for_each(|family| exhaust(&bed, family));
    }
    let [v4, v6] = Family::BOTH.map(|family| bed.wire.addresses(family).client);
    bed.ok(&format!("deny {v4} {v6}"));
    replies.iter().for_each(|reply| assert_eq!(bed.passes(reply, TRIES), 0, "{reply:?}"));
}

#[test]
fn replies_earn_no_ban() {
    let bed = Testbed::new();
    let policy = "default = { rate = '1/hour', ban = { after = 2, within = '1h', for = '1h' } }";
    let _daemon = bed.start_with_config(policy);
    let connections = Connections::open(&bed, Family::V4);
    connections.replies().iter().for_each(|reply| assert_eq!(bed.passes(reply, TRIES), TRIES));
    assert_eq!(bed.json("status")["table"]["bans"], 0);
}

#[test]
fn the_exemption_can_be_turned_off() {
    let bed = Testbed::new();
    let connections = Family::BOTH.map(|family| Connections::open(&bed, family));
    let _daemon = bed.start_with_config("exempt_own_connections = false\ndefault.rate = '1/hour'");
    Family::BOTH.into_iter().for_each(|family| exhaust(&bed, family));
    for reply in connections.iter().flat_map(Connections::replies) {
        assert_eq!(bed.passes(&reply, TRIES), 0, "{reply:?}");
    }
}

#[test]
fn a_packet_that_only_resembles_a_reply_is_not_spared() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 1/hour");
    for family in Family::BOTH {
        let connections = Connections::open(&bed, family);
        let (peer, own) = (connections.tcp.0.peer_addr(), connections.tcp.0.local_addr());
        let (peer, own) = (peer.unwrap(), own.unwrap());
        let (client, unused) = ends(&bed, family, HIGH_PORT);
        let unconnected = bed.server.run(|| Ok(UdpSocket::bind((own.ip(), 0))?)).unwrap();
        let udp = connections.udp.local_addr().unwrap();
        let from_port = |port| SocketAddr::new(client.ip(), port);
        exhaust(&bed, family);
        for forged in [
            segment(client, unused, TcpFlags::Ack),
            segment(client, unused, TcpFlags::SynAck),
            segment(client, own, TcpFlags::Ack),
            segment(from_port(0), own, TcpFlags::Ack),
            segment(peer, own, TcpFlags::Syn),
            datagram(peer, own),
            datagram(from_port(54), udp),
            datagram(from_port(0), udp),
            datagram(client, unconnected.local_addr().unwrap()),
        ] {
            assert_eq!(bed.passes(&forged, TRIES), 0, "{forged:?}");
        }
        let replies = connections.replies();
        replies.iter().for_each(|reply| assert_eq!(bed.passes(reply, TRIES), TRIES, "{reply:?}"));
        SockRef::from(&connections.tcp.0).set_linger(Some(Duration::ZERO)).unwrap();
        drop(connections);
        ratelimit_tests::eventually("the reset", || bed.passes(&replies[0], TRIES) == 0);
    }
}

#[test]
fn a_connection_to_a_listener_is_not_spared_on_any_port() {
    let bed = Testbed::new();
    let mut kept = Vec::new();
    let mut packets = Vec::new();
    let mut ports = HIGH_PORT..;
    for family in Family::BOTH {
        let server = bed.wire.addresses(family).server;
        let [any_v4, any] = ["0.0.0.0", "::"].map(ratelimit_tests::ip);
        let wildcard: IpAddr = if family == Family::V4 { any_v4 } else { any };
        let high = [server, wildcard, any].map(|bound| (bound, ports.next().unwrap()));
        for (bound, port) in high.into_iter().chain([(server, 80)]) {
            let listener = bed.server.run(|| Ok(TcpListener::bind((bound, port))?)).unwrap();
            let client = bed.client.run(|| Ok(TcpStream::connect((server, port))?)).unwrap();
            packets.push(segment(
                client.local_addr().unwrap(),
                (server, port).into(),
                TcpFlags::Ack,
            ));
            kept.push((listener.accept().unwrap(), listener, client));
        }
    }
    let _daemon = bed.start("--rate 1/hour");
    Family::BOTH.into_iter().for_each(|family| exhaust(&bed, family));
    packets.iter().for_each(|packet| assert_eq!(bed.passes(packet, TRIES), 0, "{packet:?}"));
}

/// As servers of QUIC and DTLS do, beside the socket that takes new clients.
#[test]
fn a_udp_servers_socket_for_one_client_is_not_spared() {
    let bed = Testbed::new();
    let mut servers = Vec::new();
    for family in Family::BOTH {
        for (port, share) in [
            (HIGH_PORT + 1, Socket::set_reuse_address as fn(&Socket, bool) -> _),
            (HIGH_PORT + 2, Socket::set_reuse_port),
        ] {
            let (client, server) = ends(&bed, family, port);
            let bind = || {
                let socket = Socket::new(Domain::for_address(server), Type::DGRAM, None)?;
                share(&socket, true)?;
                socket.bind(&server.into())?;
                Ok(socket)
            };
            let sockets = [(); 2].map(|()| bed.server.run(bind).unwrap());
            sockets[1].connect(&client.into()).unwrap();
            servers.push((sockets, datagram(client, server)));
        }
    }
    let _daemon = bed.start("--rate 1/hour --burst 2");
    let _clients = Family::BOTH
        .map(|family| bed.client.run(|| Ok(UdpSocket::bind(ends(&bed, family, 0).0)?)).unwrap());
    Family::BOTH.into_iter().for_each(|family| exhaust(&bed, family));
    // For so long, any socket's datagram to a client counts as an answer.
    std::thread::sleep(Duration::from_secs(3));
    for (sockets, packet) in servers {
        sockets[1].send(b"!").unwrap();
        assert_eq!(bed.passes(&packet, TRIES), 0, "{packet:?}");
    }
}

#[test]
fn replies_get_through_a_flood_of_segments_whenever_their_connection_was_opened() {
    for opened in ["before the start", "while detached", "while turned off", "since"] {
        let bed = Testbed::new();
        let open_if = |now| {
            (now == opened).then(|| Family::BOTH.map(|family| Connections::open(&bed, family)))
        };
        let mut connections = open_if("before the start");
        let policy = "default = { rate = '1/hour', burst = 4 }";
        let _daemon = bed.start_with_config(policy);
        // The daemon's first survey of the sockets must not be what finds the later ones.
        std::thread::sleep(Duration::from_millis(500));
        if opened == "while detached" {
            bed.ok("detach eth0");
        } else if opened == "while turned off" {
            bed.write_config(&format!("exempt_own_connections = false\n{policy}"));
            bed.ok("reload");
        }
        connections = connections.or_else(|| open_if(opened));
        bed.write_config(policy);
        bed.ok("reload");

        for (family, connections) in Family::BOTH.into_iter().zip(&connections.unwrap()) {
            exhaust(&bed, family);
            let (client, unused) = ends(&bed, family, HIGH_PORT);
            assert_eq!(bed.passes(&segment(client, unused, TcpFlags::Ack), TRIES), 0, "{opened}");
            for reply in connections.replies() {
                assert_eq!(bed.passes(&reply, TRIES), TRIES, "{opened}: {reply:?}");
            }
        }
    }
}

#[test]
fn a_flooded_udp_server_is_limited_and_can_still_ask() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 1/hour");
    for family in Family::BOTH {
        let (client, server) = ends(&bed, family, HIGH_PORT);
        let socket = bed.server.run(|| Ok(UdpSocket::bind(server)?)).unwrap();
        exhaust(&bed, family);
        let packet = datagram(client, server);
        assert_eq!(bed.passes(&packet, 2000), 0);
        let upstream = if family == Family::V4 { "203.0.113.9:53" } else { "[2001:db8::9]:53" };
        let upstream: SocketAddr = upstream.parse().unwrap();
        socket.send_to(b"?", upstream).unwrap();
        assert_eq!(bed.passes(&datagram(upstream, server), TRIES), TRIES);
        assert_eq!(bed.passes(&packet, TRIES), 0);
    }
}
