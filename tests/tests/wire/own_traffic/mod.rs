//! Real transfers: the host's own are spared, and those of its clients are not.

mod clients;
mod container;
mod containers;
mod older;
mod replies;

use std::net::{SocketAddr, UdpSocket};

use ratelimit_tests::{Packet, Testbed, sockets};

/// Not one packet of a download, and no second datagram, would get past this.
const STRICT: &str = "--rate 1/hour --burst 1";
const TRIES: usize = 8;

fn datagram(from: SocketAddr, to: SocketAddr) -> Packet {
    Packet::udp(from.ip(), to.ip()).ports(from.port(), to.port())
}

/// Asks several times, with answers of one packet and of several fragments.
#[track_caller]
fn gets_every_reply(client: &UdpSocket, server: &UdpSocket) {
    for size in [100, 2900, 20_000].repeat(TRIES) {
        sockets::ask(client, server, size);
    }
}

/// Checks that the filter does not take the datagrams from `client` to `server` for replies.
#[track_caller]
fn is_limited(bed: &Testbed, client: SocketAddr, server: SocketAddr) {
    let packet = datagram(client, server);
    bed.passes(&packet, 100);
    assert_eq!(bed.passes(&packet, TRIES), 0, "{client} to {server}");
}
