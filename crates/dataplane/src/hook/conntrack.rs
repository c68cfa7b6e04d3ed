//! The flows that conntrack knows, as the protected interfaces see them.

use std::{
    collections::{BTreeSet, HashSet},
    fs, io,
    net::{IpAddr, SocketAddr},
    ops::ControlFlow,
};

use netlink_packet_core::{NlasIterator, Parseable};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterProtoFamily,
    conntrack::{
        ConntrackAttribute, ConntrackMessage, IPTuple, ProtoInfo, ProtoInfoTCP, ProtoTuple, Status,
        Tuple,
    },
};
use netlink_sys::protocols::NETLINK_NETFILTER;
use ratelimit_common::policy::Transport;

use crate::{host::Routes, kernel::KnownFlow, netlink};

/// What tells the inside from the outside.
pub struct Sides {
    /// The host's.
    pub addresses: HashSet<IpAddr>,
    /// The interfaces whose packets have come through the filter.
    pub protected: BTreeSet<u32>,
}

/// Calls `visit` for each entry, with its flow if the filter has a use for that.
pub fn for_each(
    sides: &Sides,
    mut visit: impl FnMut(Option<KnownFlow>) -> ControlFlow<()>,
) -> io::Result<()> {
    // A request would load conntrack on a host that does without.
    let count = fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_count");
    if !count.is_ok_and(|count| count.trim() != "0") {
        return Ok(());
    }
    let routes = Routes::open()?;
    let is_outside =
        |address| routes.way_to(address).is_none_or(|it| sides.protected.contains(&it));
    let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0);
    let request = NetfilterMessage::new(header, ConntrackMessage::Get(Vec::new()));
    netlink::visit_dump(NETLINK_NETFILTER, request.into(), |payload| {
        visit(Entry::parse(payload).and_then(|it| it.flow(&sides.addresses, is_outside)))
    })
    .map(drop)
}

#[derive(Clone, Copy, PartialEq)]
struct Direction {
    protocol: u8,
    source: SocketAddr,
    destination: SocketAddr,
}

struct Entry {
    /// The first packet, before NAT.
    original: Direction,
    /// Its answer, before NAT is undone.
    reply: Direction,
    status: Status,
}

impl Entry {
    /// `None` also for a TCP connection that has ended.
    fn parse(payload: &[u8]) -> Option<Self> {
        const HEADER: usize = 4;
        /// From `TCP_CONNTRACK_LAST_ACK` to `TCP_CONNTRACK_CLOSE`.
        const ENDED: std::ops::RangeInclusive<u8> = 6..=8;
        let (mut original, mut reply, mut status) = (None, None, Status::empty());
        for attribute in NlasIterator::new(payload.get(HEADER..)?).map_while(Result::ok) {
            match ConntrackAttribute::parse(&attribute) {
                Ok(ConntrackAttribute::CtaTupleOrig(it)) => original = Direction::of(&it),
                Ok(ConntrackAttribute::CtaTupleReply(it)) => reply = Direction::of(&it),
                Ok(ConntrackAttribute::CtaStatus(it)) => status = it,
                Ok(ConntrackAttribute::CtaProtoInfo(infos)) => {
                    let is_end =
                        |it: &_| matches!(it, ProtoInfoTCP::State(it) if ENDED.contains(it));
                    if matches!(&infos[..], [ProtoInfo::TCP(tcp)] if tcp.iter().any(is_end)) {
                        return None;
                    }
                }
                _ => {}
            }
        }
        Some(Self { original: original?, reply: reply?, status })
    }

    fn flow(
        &self,
        host: &HashSet<IpAddr>,
        is_outside: impl Fn(IpAddr) -> bool,
    ) -> Option<KnownFlow> {
        let Self { original, reply, status } = *self;
        let Direction { protocol, source, destination } = original;
        let is_hosts = |end: SocketAddr| end.ip().is_loopback() || host.contains(&end.ip());
        let is_translated = reply.source != destination || reply.destination != source;
        let is_own = match (is_hosts(source), is_hosts(destination)) {
            (true, true) => return None,
            // The sockets know better: conntrack has a connection backwards if it came in late.
            (true, false) if protocol == Transport::TCP && !is_translated => return None,
            (true, false) => true,
            (false, true) => false,
            (false, false) => !is_outside(source.ip()),
        };
        if is_own {
            return Some(KnownFlow {
                protocol,
                local: reply.destination,
                remote: reply.source,
                is_own,
            });
        }
        // A flood leaves entries too.
        let proof = if protocol == Transport::TCP { Status::Assured } else { Status::SeenReply };
        status.contains(proof).then_some(KnownFlow {
            protocol,
            local: destination,
            remote: source,
            is_own,
        })
    }
}

impl Direction {
    /// `None` unless it is TCP or UDP. A ping opens its flow again with each request.
    fn of(tuple: &[Tuple]) -> Option<Self> {
        let (mut addresses, mut ports, mut protocol) = ([None; 2], [None; 2], 0);
        for part in tuple {
            match part {
                Tuple::Ip(fields) => fields.iter().for_each(|field| match *field {
                    IPTuple::SourceAddress(it) => addresses[0] = Some(it),
                    IPTuple::DestinationAddress(it) => addresses[1] = Some(it),
                    _ => {}
                }),
                Tuple::Proto(fields) => fields.iter().for_each(|field| match *field {
                    ProtoTuple::Protocol(it) => protocol = it.into(),
                    ProtoTuple::SourcePort(it) => ports[0] = Some(it),
                    ProtoTuple::DestinationPort(it) => ports[1] = Some(it),
                    _ => {}
                }),
                _ => {}
            }
        }
        let end = |side: usize| Some(SocketAddr::new(addresses[side]?, ports[side]?));
        [Transport::TCP, Transport::UDP].contains(&protocol).then_some(())?;
        Some(Self { protocol, source: end(0)?, destination: end(1)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "192.0.2.1:1";
    const INSIDE: &str = "10.0.0.2:2";
    const OUTSIDE: &str = "198.51.100.3:3";

    /// The local end, the remote end, and whether the flow is the host's own.
    fn flow(ends: [&str; 4], status: Status) -> Option<(String, String, bool)> {
        let [a, b, c, d] = ends.map(|it| it.parse().unwrap());
        let way = |source, destination| Direction { protocol: Transport::UDP, source, destination };
        let entry = Entry { original: way(a, b), reply: way(c, d), status };
        let host = HashSet::from(["192.0.2.1".parse().unwrap()]);
        let flow = entry.flow(&host, |it| !it.to_string().starts_with("10."))?;
        Some((flow.local.to_string(), flow.remote.to_string(), flow.is_own))
    }

    #[test]
    fn a_flow_has_its_ends_on_the_wire_and_its_direction() {
        for (ends, local, is_own) in [
            ([HOST, OUTSIDE, OUTSIDE, HOST], HOST, true),
            ([OUTSIDE, HOST, HOST, OUTSIDE], HOST, false),
            // Masqueraded, and to a published port.
            ([INSIDE, OUTSIDE, OUTSIDE, HOST], HOST, true),
            ([OUTSIDE, HOST, INSIDE, OUTSIDE], HOST, false),
            ([OUTSIDE, HOST, INSIDE, "10.0.0.1:3"], HOST, false),
            // Routed.
            ([INSIDE, OUTSIDE, OUTSIDE, INSIDE], INSIDE, true),
            ([OUTSIDE, INSIDE, INSIDE, OUTSIDE], INSIDE, false),
        ] {
            let expected = (local.to_owned(), OUTSIDE.to_owned(), is_own);
            assert_eq!(flow(ends, Status::SeenReply), Some(expected), "{ends:?}");
        }
        assert_eq!(flow([OUTSIDE, HOST, HOST, OUTSIDE], Status::empty()), None);
    }
}
