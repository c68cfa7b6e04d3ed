//! Selects the packets that the host received. Those that it sent reveal its connections and its
//! MTU.

use std::{net::IpAddr, time::Duration};

use anyhow::Result;
use ipnet::Ipv6Net;
use ratelimit_common::{
    address::{Address, Family, Nat64Prefix},
    flow::Connection,
};
use ratelimit_policy::{clock::Moment, value::Source};

use super::{
    connections::{Connections, FirstFragments},
    link::Direction,
    packet::{CapturedPacket, Transport},
    segments::Segments,
    summary::{HostFrom, Summary},
};

/// One packet on the wire.
pub struct Received<'a> {
    pub at: Moment,
    /// The address that the program judges: behind NAT64, the IPv4 one.
    pub source: IpAddr,
    /// The captured packet. If GRO had merged several, this is one segment of it.
    pub packet: &'a CapturedPacket,
    /// The length from the IP header on.
    pub len: u32,
    /// For a later fragment, that of its first if the two are judged together.
    pub transport: Transport,
    pub connection: Connection,
}

impl Received<'_> {
    /// Whether it answers something that the host sent.
    pub fn is_reply(&self) -> bool {
        self.connection == Connection::OWN
    }
}

pub struct Reception<V> {
    pub summary: Summary,
    connections: Connections,
    first_fragments: FirstFragments,
    segments: Segments,
    nat64_prefixes: Vec<Nat64Prefix>,
    first_and_last: Option<(Moment, Moment)>,
    visit: V,
}

impl<V: FnMut(&Received) -> Result<()>> Reception<V> {
    pub fn new(
        host: &[Source],
        host_from: HostFrom,
        mtu: Option<u32>,
        nat64_prefixes: &[Ipv6Net],
        visit: V,
    ) -> Self {
        let configured = (nat64_prefixes.iter())
            .map(|it| Nat64Prefix::new(IpAddr::V6(it.network()).into(), it.prefix_len()));
        Self {
            summary: Summary { host: host.to_vec(), host_from, ..Summary::default() },
            connections: Connections::new(),
            first_fragments: FirstFragments::new(),
            segments: Segments::new(mtu),
            nat64_prefixes: [Nat64Prefix::WELL_KNOWN].into_iter().chain(configured).collect(),
            first_and_last: None,
            visit,
        }
    }

    pub fn take(&mut self, at: Moment, packet: &CapturedPacket) -> Result<()> {
        if self.summary.host_from == HostFrom::Limiter {
            return self.deliver(at, packet, packet.len, packet.label);
        }
        match self.direction(packet) {
            Direction::In => {
                let connection = self.connections.received(at, packet);
                let mut lengths = self.segments.received(packet);
                self.summary.merged += u64::from(lengths.len() > 1);
                return lengths.try_for_each(|len| self.deliver(at, packet, len, connection));
            }
            Direction::Out => {
                self.summary.left_out.sent_by_host += 1;
                self.connections.sent(at, packet);
                self.segments.sent(packet);
            }
            Direction::Neither | Direction::Unknown => self.summary.left_out.for_others += 1,
        }
        Ok(())
    }

    pub fn finish(self) -> Summary {
        let span = self.first_and_last.map_or(0, |(first, last)| first.until(last));
        let seconds = Duration::from_nanos(span).as_secs_f64();
        Summary { seconds, mtu: self.segments.mtu(), ..self.summary }
    }

    fn direction(&self, packet: &CapturedPacket) -> Direction {
        let is_host = |address: IpAddr| self.summary.host.iter().any(|it| it.contains(address));
        match packet.direction {
            Direction::Neither => Direction::Neither,
            _ if is_host(packet.headers.source) => Direction::Out,
            // On its way to a container, say.
            Direction::Out => Direction::Neither,
            _ if packet.broadcast || is_host(packet.headers.destination) => Direction::In,
            _ => Direction::Neither,
        }
    }

    fn deliver(
        &mut self,
        at: Moment,
        packet: &CapturedPacket,
        len: u32,
        connection: Connection,
    ) -> Result<()> {
        let (transport, connection) = self.first_fragments.resolve(packet, connection);
        self.first_and_last.get_or_insert((at, at)).1 = at;
        self.summary.received += 1;
        self.summary.replies += u64::from(connection == Connection::OWN);
        self.summary.without_ports += u64::from(packet.cut_short);
        let source = self.judged_as(packet.headers.source);
        (self.visit)(&Received { at, source, packet, len, transport, connection })
    }

    fn judged_as(&self, sender: IpAddr) -> IpAddr {
        let address = Address::from(sender);
        let prefix = self.nat64_prefixes.iter().find(|it| sender.is_ipv6() && it.contains(address));
        prefix.map_or(sender, |it| it.ipv4(address).to_ip(Family::IPV4))
    }
}
