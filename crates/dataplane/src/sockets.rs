//! The host's TCP sockets, from sock_diag.

use std::{io, net::IpAddr};

use netlink_packet_core::Parseable;
use netlink_packet_sock_diag::{
    SockDiagMessage,
    constants::{AF_INET, AF_INET6, IPPROTO_TCP},
    inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags},
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

use crate::netlink;

/// Calls `visit` with the local port and the remote address of each socket.
pub fn for_each_tcp(mut visit: impl FnMut(u16, IpAddr)) -> io::Result<()> {
    for (family, socket_id) in [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())] {
        let (extensions, states) = (ExtensionFlags::empty(), StateFlags::all());
        let request = InetRequest { family, protocol: IPPROTO_TCP, extensions, states, socket_id };
        let mut parsed = Ok(());
        netlink::visit_dump(
            NETLINK_SOCK_DIAG,
            SockDiagMessage::InetRequest(request).into(),
            |payload| match InetResponseHeader::parse(payload).map(|it| it.socket_id) {
                Ok(id) => visit(id.source_port, id.destination_address.to_canonical()),
                Err(cause) => parsed = Err(io::Error::other(cause)),
            },
        )?;
        parsed?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn finds_a_connection_by_its_local_port_and_its_peer() {
        let listener = TcpListener::bind("127.0.0.2:0").unwrap();
        let server = listener.local_addr().unwrap();
        let client = TcpStream::connect(server).unwrap();
        let mut found = Vec::new();
        super::for_each_tcp(|port, peer| found.push((port, peer))).unwrap();
        assert!(found.contains(&(client.local_addr().unwrap().port(), server.ip())));
    }
}
