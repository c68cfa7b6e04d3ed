//! Flows that began before the filter.

use std::{
    net::{Ipv4Addr, SocketAddr},
    thread,
    time::Duration,
};

use ratelimit_tests::{
    Family, Testbed, Verdict, eventually, ip, repeat_during,
    sockets::{Connection, ask, tell, udp},
};

use super::container::{Container, Network};
use super::{STRICT, TRIES, datagram, gets_every_reply, is_limited};

#[test]
fn a_download_that_is_running_loses_no_packet_at_the_start_or_at_a_reload() {
    let bed = Testbed::new();
    let open = || Connection::open(&bed.server, &bed.client, bed.wire.addresses(Family::V4).client);
    let (connection, mut daemon) = (open(), None);
    thread::scope(|scope| {
        // A daemon ends with the thread that starts it, so the download is what moves aside.
        let (going_on, ended) = std::sync::mpsc::channel::<()>();
        let connection = &connection;
        scope.spawn(move || {
            while ended.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty) {
                connection.download(1);
            }
        });
        daemon = Some(bed.start(STRICT));
        drop(going_on);
    });
    bed.ok("detach");
    let connection = open();
    repeat_during(|| connection.download(1), || drop(bed.ok("reload")));
    let counted = bed.counters();
    assert!(counted.dropped == 0 && counted.passed > 0, "{counted:?}");
}

#[test]
fn conntrack_knows_those_of_containers_and_of_unconnected_sockets() {
    for network in [Network::Nat, Network::Routed] {
        let (bed, container) = Container::behind(network);
        let flows = Family::BOTH.map(|family| {
            let ends = bed.wire.addresses(family);
            let peer = udp(&bed.client, ends.client, 53);
            let sockets =
                [(&container.host, container.address(family)), (&bed.server, ends.server)];
            let sockets = sockets.map(|(host, address)| udp(host, address, 0));
            let sockets = sockets.map(|socket| (ask(&socket, &peer, 1), socket));
            (Connection::open(&container.host, &bed.client, ends.client), peer, sockets)
        });
        let _daemon = bed.start(STRICT);
        for (connection, peer, sockets) in &flows {
            for (address, socket) in sockets {
                (0..TRIES).for_each(|_| tell(peer, *address, socket, 1));
            }
            connection.download(5);
        }
        assert_eq!(bed.counters().dropped, 0, "{network:?}");
    }
}

/// Far more than the daemon reads before it is ready. Those that are in use meanwhile must stay.
#[test]
fn a_hundred_thousand_are_found_in_the_background() {
    let (bed, _container) = Container::behind(Network::Routed);
    bed.server.write("/proc/sys/net/netfilter/nf_conntrack_udp_timeout", "300").unwrap();
    let socket = udp(&bed.server, bed.wire.addresses(Family::V4).server, 0);
    let own = socket.local_addr().unwrap();
    let peers = (0..100_000).map(|n| SocketAddr::from((Ipv4Addr::from(0x6440_0000 + n), 53)));
    peers.clone().for_each(|peer| assert!(socket.send_to(b"?", peer).is_ok()));
    drop(socket);
    let _daemon = bed.start(STRICT);
    let replies = peers.step_by(100).map(|peer| datagram(peer, own).frame().unwrap());
    let twice: Vec<_> = replies.flat_map(|frame| [frame.clone(), frame]).collect();
    let dropped = || bed.verdicts(&twice).into_iter().filter(|&it| it == Verdict::Drop).count();
    // A few lines of the table overflow.
    eventually("the flows to be found", || dropped() <= 10);
}

#[test]
fn a_udp_server_that_is_answering_at_the_start_frees_no_client_and_can_ask_afterwards() {
    let bed = Testbed::new();
    let ends = bed.wire.addresses(Family::V4);
    let (server, client) =
        (udp(&bed.server, ends.server, 45_000), udp(&bed.client, ends.client, 53));
    let address = ask(&client, &server, 1);
    let upstream = |address| {
        bed.client.ip(&format!("address add {address} dev lo")).unwrap();
        udp(&bed.client, ip(address), 53)
    };
    let _daemon = bed.start(STRICT);
    // Whatever it sends first after the start is a request.
    gets_every_reply(&server, &upstream("203.0.113.8"));

    bed.ok("detach");
    let answer = || {
        tell(&server, address, &client, 1);
        thread::sleep(Duration::from_millis(1));
    };
    repeat_during(answer, || drop(bed.ok("reload")));
    is_limited(&bed, address, server.local_addr().unwrap());
    gets_every_reply(&server, &upstream("203.0.113.9"));
}

#[test]
fn a_client_that_came_while_its_interface_had_only_the_hook_is_limited_later() {
    let bed = Testbed::new();
    let (_other, ends) = (bed.add_wire(1), bed.wire.addresses(Family::V4));
    let _daemon = bed.start(&format!("eth1 {STRICT}"));
    bed.ok("detach eth0");
    let (server, client) =
        (udp(&bed.server, ends.server, 45_000), udp(&bed.client, ends.client, 53));
    let address = ask(&client, &server, 1);
    let own = udp(&bed.server, ends.server, 0);
    own.connect(address).unwrap();
    let own_address = ask(&own, &client, 1);
    bed.ok("reload");
    is_limited(&bed, address, server.local_addr().unwrap());
    (0..TRIES).for_each(|_| tell(&client, own_address, &own, 1));
}

#[test]
fn a_clients_older_connection_is_established() {
    let bed = Testbed::new();
    let open =
        |family| Connection::open(&bed.client, &bed.server, bed.wire.addresses(family).server);
    let older = Family::BOTH.map(open);
    let _daemon = bed.start_with_config(
        "default = { rate = '1/hour', burst = 2 }
         [[rule]]\nname = 'open'\nprotocol = 'tcp'\nestablished = true\nrate = 10_000_000",
    );
    older.into_iter().chain(Family::BOTH.map(open)).for_each(|connection| connection.upload(5));
    assert_eq!(bed.counters().dropped, 0);
}
