//! Works out which addresses in a capture belong to the host.
//!
//! The host is one end of every conversation. So it picks the address that is in the most
//! conversations, removes those, and repeats. Hints such as a packet's direction break ties.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use schnellru::{ByLength, LruMap};

use super::{
    earlier::FIRST_EPHEMERAL_PORT,
    link::{Direction, IpPayload, Mac},
    packet::{CapturedPacket, TcpKind, Transport},
};

const MAX_CONVERSATIONS: usize = 1 << 14;
const MAX_ADDRESSES: usize = 256;

pub struct HostFinder<'a> {
    /// The addresses of the machine that reads the capture, which often also wrote it.
    local: &'a [IpAddr],
    /// The conversations in which no address of `found` takes part. The lower address comes first.
    conversations: HashMap<[IpAddr; 2], [Party; 2]>,
    found: HashSet<IpAddr>,
    /// The host's MAC address on each interface. A switch also floods it with some frames for other
    /// hosts.
    macs: HashMap<u64, Mac>,
    /// Addresses that sent to the host. They cannot be the host, although a container's answers to
    /// them also show as incoming, on its bridge.
    peers: LruMap<IpAddr, ()>,
}

#[derive(Clone, Copy, Default)]
struct Party {
    /// The direction flags in the capture say that this end is the host.
    marked: bool,
    receives: bool,
    serves: bool,
    /// The interface and Ethernet address that it receives on.
    link_address: Option<(u64, Mac)>,
}

impl<'a> HostFinder<'a> {
    pub fn new(local: &'a [IpAddr]) -> Self {
        Self {
            local,
            conversations: HashMap::default(),
            found: HashSet::default(),
            macs: HashMap::default(),
            peers: LruMap::new(ByLength::new(4 * MAX_CONVERSATIONS as u32)),
        }
    }

    pub fn add(&mut self, payload: &IpPayload, packet: &CapturedPacket) -> Result<()> {
        let (source, destination) = (packet.headers.source, packet.headers.destination);
        if self.found.contains(&destination) {
            if packet.direction == Direction::In {
                self.peers.insert(source, ());
            }
            return Ok(());
        }
        if packet.broadcast
            || packet.direction == Direction::Neither
            || packet.headers.transport == Transport::NeighbourDiscovery
            || source == destination
            || self.found.contains(&source)
        {
            return Ok(());
        }
        let key = [source.min(destination), source.max(destination)];
        let [low, high] = self.conversations.entry(key).or_default();
        let (from, to) = if source < destination { (low, high) } else { (high, low) };
        if !from.serves && !to.serves {
            from.serves = is_from_a_server(packet.headers.transport);
            to.serves = !from.serves;
        }
        to.receives = true;
        to.link_address = payload.to.map(|mac| (payload.interface, mac));
        to.marked |= packet.direction == Direction::In;
        from.marked |= packet.direction == Direction::Out;
        if self.conversations.len() >= MAX_CONVERSATIONS {
            self.take_likeliest()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<IpAddr>> {
        while !self.conversations.is_empty() {
            self.take_likeliest()?;
        }
        let mut found = Vec::from_iter(self.found);
        found.sort_unstable();
        Ok(found)
    }

    fn take_likeliest(&mut self) -> Result<()> {
        let Some(host) = self.likeliest() else {
            self.conversations.clear();
            return Ok(());
        };
        ensure!(
            self.found.len() < MAX_ADDRESSES,
            "it holds the traffic of many hosts; name the one to protect with --host ADDRESS"
        );
        self.found.insert(host);
        for (addresses, ends) in self.conversations.extract_if(|pair, _| pair.contains(&host)) {
            let own = usize::from(addresses[1] == host);
            self.macs.extend(ends[own].link_address);
            if ends[own].marked {
                self.peers.insert(addresses[1 - own], ());
            }
        }
        Ok(())
    }

    fn likeliest(&self) -> Option<IpAddr> {
        let mut scores = HashMap::<IpAddr, i32>::default();
        for (addresses, ends) in &self.conversations {
            let hints = |at: usize| {
                (ends[at].marked, self.local.contains(&addresses[at]), ends[at].receives)
            };
            for (this, other) in [(0, 1), (1, 0)] {
                *scores.entry(addresses[this]).or_default() += match (hints(this), hints(other)) {
                    _ if self.is_elsewhere(addresses[this], &ends[this]) => 0,
                    ((false, ..), (true, ..)) => -8,
                    (this, other) if this > other => 8,
                    (this, other) if this < other => 0,
                    // A server scores less than two conversations of a client, since the host may
                    // be a client of two servers.
                    _ if ends[this].serves => 3,
                    _ => 2,
                };
            }
        }
        let likely = scores.into_iter().filter(|&(_, score)| score > 0);
        likely.max_by_key(|&(address, score)| (score, address)).map(|(address, _)| address)
    }

    fn is_elsewhere(&self, address: IpAddr, end: &Party) -> bool {
        let is_other = |(interface, mac)| self.macs.get(&interface).is_some_and(|own| *own != mac);
        end.link_address.is_some_and(is_other) || self.peers.peek(&address).is_some()
    }
}

/// Guesses from the first packet of a conversation.
fn is_from_a_server(transport: Transport) -> bool {
    match transport {
        Transport::Tcp(_, TcpKind::Syn) => false,
        Transport::Tcp(_, TcpKind::SynAck) => true,
        _ => transport.ports().is_some_and(|ports| {
            ports.source < FIRST_EPHEMERAL_PORT && ports.destination >= FIRST_EPHEMERAL_PORT
        }),
    }
}
