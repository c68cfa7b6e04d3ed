//! Tells the replies on the host's own connections from other packets, as a socket lookup would.

use std::net::IpAddr;

use schnellru::{ByLength, LruMap};

use super::packet::{FIRST_EPHEMERAL_PORT, Headers, TcpKind, Transport};

const MOST_FLOWS: u32 = 1 << 16;

pub struct Connections {
    own: LruMap<Flow, ()>,
    /// UDP that others began. Apart, so that a flood cannot push the host's own out.
    foreign: LruMap<Flow, ()>,
    /// By [`Flow::listener`]: the ports on which the host has accepted a stranger.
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
        let flows = || LruMap::new(ByLength::new(MOST_FLOWS));
        Self { own: flows(), foreign: flows(), listening: vec![false; 2 << 16] }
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
            // A connection that is older than the capture.
            Transport::Tcp(_, TcpKind::Other) => {
                ephemeral
                    && flow.remote_port < FIRST_EPHEMERAL_PORT
                    && !self.listening[flow.listener()]
            }
            _ if ephemeral => {
                // Nobody serves clients on well-known ports: that was a reply which the capture
                // saw without its question.
                let answers = flow.remote_port >= 1024 && self.foreign.peek(&flow).is_some();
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
            self.foreign.insert(flow, ());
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
