//! The host's sockets, from sock_diag.

use std::{io, net::SocketAddr, ops::ControlFlow};

use netlink_packet_core::Parseable;
use netlink_packet_sock_diag::{
    SockDiagMessage,
    constants::{AF_INET, AF_INET6},
    inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags},
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

use crate::netlink;

/// Calls `visit` with the local end, the remote end and the cookie of each socket in one of `states`.
pub fn for_each(
    protocol: u8,
    states: StateFlags,
    mut visit: impl FnMut(SocketAddr, SocketAddr, u64) -> ControlFlow<()>,
) -> io::Result<()> {
    for (family, socket_id) in [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())] {
        let (extensions, states) = (ExtensionFlags::empty(), states.clone());
        let request = InetRequest { family, protocol, extensions, states, socket_id };
        let mut parsed = Ok(());
        netlink::visit_dump(
            NETLINK_SOCK_DIAG,
            SockDiagMessage::InetRequest(request).into(),
            |payload| match InetResponseHeader::parse(payload).map(|it| it.socket_id) {
                Ok(id) => visit(
                    (id.source_address.to_canonical(), id.source_port).into(),
                    (id.destination_address.to_canonical(), id.destination_port).into(),
                    u64::from_ne_bytes(id.cookie),
                ),
                Err(cause) => {
                    parsed = Err(io::Error::other(cause));
                    ControlFlow::Continue(())
                }
            },
        )?;
        parsed?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn finds_a_connection_by_its_ends() {
        let listener = TcpListener::bind("127.0.0.2:0").unwrap();
        let server = listener.local_addr().unwrap();
        let client = TcpStream::connect(server).unwrap();
        let mut found = Vec::new();
        let note = |local, remote, _| {
            found.push((local, remote));
            ControlFlow::Continue(())
        };
        for_each(libc::IPPROTO_TCP as u8, StateFlags::ESTABLISHED, note).unwrap();
        assert!(found.contains(&(client.local_addr().unwrap(), server)));
        assert!(found.iter().all(|(_, remote)| remote.port() != 0));
    }
}
