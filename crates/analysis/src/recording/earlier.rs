//! Guesses from the ports who opened a flow that began before the capture.

use ratelimit_common::time::SECOND;
use ratelimit_policy::clock::Moment;

use super::{
    START,
    packet::{PortPair, TcpKind, Transport},
};

const FIRST_UNPRIVILEGED_PORT: u16 = 1024;
/// The lowest port that any common system gives to a connection that it opens.
pub const FIRST_EPHEMERAL_PORT: u16 = 32768;
/// Until then a datagram may well answer one that the capture lacks.
const ANSWERS_END: Moment = Moment(START.0 + SECOND);
/// By then every UDP flow that is kept alive through NAT has shown.
const KEEPALIVES_END: Moment = Moment(START.0 + 30 * SECOND);

/// The local ports at which clients were seen.
pub struct EarlierFlows {
    serves_tcp: Vec<bool>,
    serves_udp: Vec<bool>,
}

impl EarlierFlows {
    pub fn new() -> Self {
        Self { serves_tcp: vec![false; 1 << 16], serves_udp: vec![false; 1 << 16] }
    }

    /// Whether the host opened the flow of a packet that it sends, should that flow be unknown.
    /// `None` where the tracker needs no help.
    pub fn guess_sent(&mut self, at: Moment, transport: Transport) -> Option<bool> {
        let PortPair { source: local, destination: remote } = transport.ports()?;
        let is_ephemeral = local >= FIRST_EPHEMERAL_PORT;
        match transport {
            Transport::Tcp(_, TcpKind::SynAck) => {
                self.serves_tcp[usize::from(local)] = true;
                None
            }
            Transport::Tcp(_, TcpKind::Other) => {
                let serves = self.serves_tcp[usize::from(local)];
                (is_ephemeral && remote < FIRST_EPHEMERAL_PORT && !serves).then_some(true)
            }
            Transport::Udp(_) if at < KEEPALIVES_END => {
                let asks_a_server =
                    remote < FIRST_UNPRIVILEGED_PORT && local >= FIRST_UNPRIVILEGED_PORT;
                let may_answer = self.serves_udp[usize::from(local)]
                    || at < ANSWERS_END && !is_ephemeral && local != remote;
                (may_answer && !asks_a_server).then_some(false)
            }
            _ => None,
        }
    }

    /// For an arriving datagram of no known flow: a client's, or the answer to an earlier request?
    pub fn is_from_client(&mut self, at: Moment, ports: PortPair) -> bool {
        let serves = &mut self.serves_udp[usize::from(ports.destination)];
        *serves |= at >= ANSWERS_END
            || ports.source >= FIRST_UNPRIVILEGED_PORT
            || ports.destination < FIRST_EPHEMERAL_PORT;
        *serves
    }
}
