//! What a container asks for is spared, and its clients are not.

use std::net::{SocketAddr, TcpListener};

use ratelimit_tests::{
    Family, Packet, TcpFlags,
    sockets::{Connection, tell, udp},
};

use super::container::{Container, Network, PUBLISHED};
use super::{STRICT, TRIES, gets_every_reply, is_limited};

const NETWORKS: [Network; 3] = [Network::Nat, Network::Routed, Network::Bridged];

#[test]
fn a_container_gets_every_reply() {
    for network in NETWORKS {
        let (bed, container) = Container::behind(network);
        let _daemon = bed.start(STRICT);
        for family in Family::BOTH {
            let peer = bed.wire.addresses(family).client;
            Connection::open(&container.host, &bed.client, peer).download(20);
            let socket = udp(&container.host, container.address(family), 0);
            gets_every_reply(&socket, &udp(&bed.client, peer, 53));
        }
        assert_eq!(bed.counters().dropped, 0, "{network:?}");
    }
}

#[test]
fn a_containers_clients_are_limited_also_if_they_came_before_the_filter() {
    for (network, is_older) in NETWORKS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (bed, container) = Container::behind(network);
        let start = || bed.start("--rate 1/hour --burst 20");
        let daemon = (!is_older).then(start);
        let clients = Family::BOTH.map(|family| {
            let inside = container.address(family);
            let public = SocketAddr::new(container.public_address(&bed, family), PUBLISHED);
            let listener = container.host.run(|| Ok(TcpListener::bind((inside, PUBLISHED))?));
            let connection = Connection::to(&bed.client, public, listener.unwrap());
            let server = udp(&container.host, inside, PUBLISHED);
            let client = udp(&bed.client, bed.wire.addresses(family).client, 53);
            tell(&client, public, &server, 1);
            tell(&server, client.local_addr().unwrap(), &client, 1);
            (public, connection, server, client)
        });
        let _daemon = daemon.unwrap_or_else(start);
        for (public, connection, server, client) in &clients {
            let address = client.local_addr().unwrap();
            // With conntrack, the server may even be the first to speak again.
            if network == Network::Bridged {
                tell(client, *public, server, 1);
            }
            tell(server, address, client, 1);
            is_limited(&bed, address, *public);
            let port = connection.opener.local_addr().unwrap().port();
            let ack = Packet::tcp(address.ip(), public.ip(), TcpFlags::Ack).ports(port, PUBLISHED);
            assert_eq!(bed.passes(&ack, TRIES), 0, "{network:?} {is_older}");
        }
    }
}
