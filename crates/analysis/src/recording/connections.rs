//! Finds the packets that belong to connections which the host opened. The running filter asks the
//! kernel's sockets, but a capture has only packets to go by.

use std::net::IpAddr;

use schnellru::{ByLength, LruMap};

use super::packet::{FIRST_EPHEMERAL_PORT, Headers, TcpKind, Transport};

const MAX_FLOWS: u32 = 1 << 16;

pub struct Connections {
    own: LruMap<Flow, ()>,
    /// UDP flows that others started. They have their own table, so that a flood cannot evict the
    /// host's flows.
    inbound: LruMap<Flow, ()>,
    /// Whether the host serves clients on a port. Indexed by [`Flow::listener`].
    listening: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Flow {
    tcp: bool,
    local_port: u16,
    remote_port: u16,
    remote: IpAddr,
}

impl Connections {
    pub fn new() -> Self {
        let flows = || LruMap::new(ByLength::new(MAX_FLOWS));
        Self { own: flows(), inbound: flows(), listening: vec![false; 2 << 16] }
    }

    pub fn sent(&mut self, headers: &Headers) {
        let Some(ports) = headers.transport.ports() else { return };
        let flow = Flow::new(headers, ports.source, ports.destination, headers.destination);
        let ephemeral = flow.local_port >= FIRST_EPHEMERAL_PORT;
        let opened = match headers.transport {
            Transport::Tcp(_, TcpKind::Syn) => true,
            Transport::Tcp(_, TcpKind::Reset) => false,
            Transport::Tcp(_, TcpKind::SynAck) => {
                self.listening[flow.listener()] = true;
                false
            }
            // The handshake came before the capture started, so the ports must tell who opened it.
            Transport::Tcp(_, TcpKind::Other) => {
                ephemeral
                    && flow.remote_port < FIRST_EPHEMERAL_PORT
                    && !self.listening[flow.listener()]
            }
            _ if ephemeral => {
                // If the peer sent first, the host is answering as a server. But a peer on a
                // well-known port is no client: its packet was a reply to a request from before the
                // capture.
                let answers = flow.remote_port >= 1024 && self.inbound.peek(&flow).is_some();
                self.listening[flow.listener()] |= answers;
                !self.listening[flow.listener()]
            }
            _ => false,
        };
        if opened {
            self.own.insert(flow, ());
        }
    }

    /// Tells whether the packet is a reply.
    pub fn received(&mut self, headers: &Headers) -> bool {
        let Some(ports) = headers.transport.ports() else { return false };
        let flow = Flow::new(headers, ports.destination, ports.source, headers.source);
        if self.listening[flow.listener()]
            || matches!(headers.transport, Transport::Tcp(_, TcpKind::Syn))
        {
            return false;
        }
        let own = self.own.get(&flow).is_some();
        if !own && !flow.tcp && flow.local_port >= FIRST_EPHEMERAL_PORT {
            self.inbound.insert(flow, ());
        }
        own
    }
}

impl Flow {
    fn new(headers: &Headers, local_port: u16, remote_port: u16, remote: IpAddr) -> Self {
        let tcp = matches!(headers.transport, Transport::Tcp(..));
        Self { tcp, local_port, remote_port, remote }
    }

    fn listener(&self) -> usize {
        usize::from(self.tcp) << 16 | usize::from(self.local_port)
    }
}
