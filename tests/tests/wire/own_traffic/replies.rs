//! Replies to the host's own requests.

use std::net::{SocketAddr, TcpListener, TcpStream};

use ratelimit_tests::{
    Family, Framing, Packet, Testbed, eventually, ip, output_of,
    sockets::{self, Connection, PATIENCE, udp},
};
use socket2::{Domain, SockRef, Socket, Type};

use super::{STRICT, TRIES, datagram, gets_every_reply};

#[test]
fn a_download_loses_no_packet_also_on_a_connection_older_than_the_filter() {
    const MEGABYTES: u64 = 200;
    for family in Family::BOTH {
        let bed = Testbed::new();
        let open = || Connection::open(&bed.server, &bed.client, bed.wire.addresses(family).client);
        let older = open();
        let _daemon = bed.start("--rate 100");
        for connection in [older, open()] {
            let before = bed.counters();
            connection.download(MEGABYTES);
            let counted = bed.counters().since(before);
            assert!(counted.dropped == 0 && counted.passed > MEGABYTES * 666, "{counted:?}");
        }
    }
}

#[test]
fn a_udp_socket_gets_every_reply_connected_or_not_and_on_any_port() {
    let bed = Testbed::new();
    let _daemon = bed.start(STRICT);
    for ends in Family::BOTH.map(|family| bed.wire.addresses(family)) {
        let resolver = udp(&bed.client, ends.client, 53);
        for port in [53, 123, 1024, 20_000, 65_535] {
            gets_every_reply(&udp(&bed.server, ends.server, port), &resolver);
        }
        for is_connected in [true, false].repeat(200) {
            let socket = udp(&bed.server, ends.server, 0);
            if is_connected {
                socket.connect((ends.client, 53)).unwrap();
            }
            sockets::ask(&socket, &resolver, 1);
        }
    }
    assert_eq!(bed.counters().dropped, 0);
}

#[test]
fn sockets_that_are_bound_to_a_device_and_a_low_port_get_every_reply() {
    let bed = Testbed::new();
    let _daemon = bed.start(STRICT);
    for ends in Family::BOTH.map(|family| bed.wire.addresses(family)) {
        let socket = udp(&bed.server, ends.server, 700);
        SockRef::from(&socket).bind_device(Some(b"eth0")).unwrap();
        gets_every_reply(&socket, &udp(&bed.client, ends.client, 53));

        let listener = bed.client.run(|| Ok(TcpListener::bind((ends.client, 0))?)).unwrap();
        let local = SocketAddr::new(ends.server, 700);
        let open = || Ok(Socket::new(Domain::for_address(local), Type::STREAM, None)?);
        let socket = bed.server.run(open).unwrap();
        socket.bind_device(Some(b"eth0")).unwrap();
        socket.bind(&local.into()).unwrap();
        socket.connect_timeout(&listener.local_addr().unwrap().into(), PATIENCE).unwrap();
        sockets::transfer(&listener.accept().unwrap().0, &TcpStream::from(socket), 5);
    }
    assert_eq!(bed.counters().dropped, 0);
}

#[test]
fn ping_gets_every_reply_also_in_fragments() {
    let bed = Testbed::new();
    let _daemon = bed.start(STRICT);
    for peer in Family::BOTH.map(|family| bed.wire.addresses(family).client) {
        for size in [56, 4000] {
            let ping = format!("ping -A -c {TRIES} -w 30 -s {size} {peer}");
            let text = output_of(bed.server.command("busybox").args(ping.split(' '))).unwrap();
            assert!(text.contains(&format!("{TRIES} packets received")), "{text}");
        }
    }
    assert_eq!(bed.counters().dropped, 0);
}

#[test]
fn a_request_may_leave_by_another_interface_also_one_that_comes_later() {
    let bed = Testbed::new();
    let _first = bed.add_wire(1);
    let mut daemon = bed.start(STRICT);
    let _second = bed.add_wire(2);
    daemon.wait_for_log("what the host sends on eth2");
    for network in [1, 2] {
        for family in Family::BOTH {
            let ends = bed.wire.addresses(family);
            let via = ratelimit_tests::Addresses::new(family, network).client;
            bed.server.ip(&format!("route replace {} via {via}", ends.client)).unwrap();
            let (socket, before) = (udp(&bed.server, ends.server, 0), bed.counters());
            let sent_here = bed.wire.returned().unwrap();
            gets_every_reply(&socket, &udp(&bed.client, ends.client, 53));
            assert_eq!(bed.wire.returned().unwrap(), sent_here);
            let counted = bed.counters().since(before);
            assert!(counted.dropped == 0 && counted.passed > TRIES as u64, "{counted:?}");
        }
    }
}

#[test]
fn a_deny_file_spares_replies_and_an_explicit_deny_does_not() {
    let bed = Testbed::new();
    let peers = ["203.0.113.7", "2001:db8::7"];
    bed.write_file("bad.txt", peers.join("\n"));
    let file = "deny.files = ['bad.txt']";
    let _daemon = bed.start_with_config(file);
    for peer in peers {
        bed.client.ip(&format!("address add {peer} dev lo")).unwrap();
        let is_usable = || bed.client.run(|| Ok(TcpListener::bind((peer, 0))?)).is_ok();
        eventually("the address", is_usable);
        let socket = udp(&bed.server, bed.server_address(ip(peer)), 0);
        let resolver = udp(&bed.client, ip(peer), 53);
        assert_eq!(bed.passes(&bed.udp(peer), TRIES), 0);
        gets_every_reply(&socket, &resolver);
        Connection::open(&bed.server, &bed.client, ip(peer)).download(5);
        assert_eq!(bed.passes(&bed.udp(peer), TRIES), 0);

        let reply = datagram(resolver.local_addr().unwrap(), socket.local_addr().unwrap());
        bed.ok(&format!("deny {peer}"));
        assert_eq!(bed.passes(&reply, TRIES), 0);
        bed.ok("unset --all");
        assert_eq!(bed.passes(&reply, TRIES), TRIES);
        bed.write_config(&format!("{file}\ndeny.sources = ['{peer}']"));
        bed.ok("reload");
        assert_eq!(bed.passes(&reply, TRIES), 0);
    }
}

#[test]
fn packet_too_big_from_a_private_router_gets_through_the_lists_if_it_quotes_a_flow() {
    let bed = Testbed::new();
    bed.write_file("bogons.txt", "10.0.0.0/8\nfc00::/7");
    let _daemon = bed.start_with_config("deny.files = ['bogons.txt']\ndefault.rate = '1/hour'");
    for (router, kind, code) in [("10.1.2.3", 3, 4), ("fd00::3", 2, 0)] {
        let ends = bed.wire.addresses(Family::of(ip(router)));
        let (socket, peer) = (udp(&bed.server, ends.server, 0), udp(&bed.client, ends.client, 53));
        let own = sockets::ask(&socket, &peer, 1);
        let about = |port| {
            let quoted = datagram(own, (ends.client, port).into()).bytes(Framing::Ip).unwrap();
            Packet::icmp(ip(router), ends.server, kind, code).payload(&quoted)
        };
        let delivered = |packet: Packet| bed.send(&vec![packet.frame().unwrap(); TRIES]).packets;
        assert_eq!(delivered(about(54)), 0, "{router}");
        assert_eq!(delivered(about(53)), TRIES as u64, "{router}");
        assert!(bed.passes(&about(53), 20_000) < 10_000, "{router}");
    }
}
