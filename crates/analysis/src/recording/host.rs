//! Works out which addresses of a capture are the host's.
//!
//! The host is one end of every conversation, so they are the few addresses that cover all
//! conversations. Where that leaves a choice, hints decide.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use schnellru::{ByLength, LruMap};

use super::{
    link::{Carried, Direction, Mac},
    packet::{FIRST_EPHEMERAL_PORT, Packet, TcpKind, Transport},
};

const MOST_CONVERSATIONS: usize = 1 << 14;
const MOST_ADDRESSES: usize = 256;

pub struct Survey<'a> {
    /// Of the machine that reads the capture, which is often the one that wrote it.
    local: &'a [IpAddr],
    /// Those that no address in `found` explains. The lower address comes first.
    conversations: HashMap<[IpAddr; 2], [End; 2]>,
    found: HashSet<IpAddr>,
    /// The host's, by interface. A switch also hands it some frames for its neighbours.
    macs: HashMap<u64, Mac>,
    /// Who sent to the host. A container's answers to them come in too, on its bridge.
    peers: LruMap<IpAddr, ()>,
}

#[derive(Clone, Copy, Default)]
struct End {
    /// The capture's own directions say that this is the host.
    marked: bool,
    receives: bool,
    serves: bool,
    /// The interface and Ethernet address that it receives on.
    station: Option<(u64, Mac)>,
}

impl<'a> Survey<'a> {
    pub fn new(local: &'a [IpAddr]) -> Self {
        Self {
            local,
            conversations: HashMap::default(),
            found: HashSet::default(),
            macs: HashMap::default(),
            peers: LruMap::new(ByLength::new(4 * MOST_CONVERSATIONS as u32)),
        }
    }

    pub fn add(&mut self, carried: &Carried, packet: &Packet) -> Result<()> {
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
        to.station = carried.to.map(|mac| (carried.interface, mac));
        to.marked |= packet.direction == Direction::In;
        from.marked |= packet.direction == Direction::Out;
        if self.conversations.len() >= MOST_CONVERSATIONS {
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
            self.found.len() < MOST_ADDRESSES,
            "it holds the traffic of many hosts; name the one to protect with --host ADDRESS"
        );
        self.found.insert(host);
        for (addresses, ends) in self.conversations.extract_if(|pair, _| pair.contains(&host)) {
            let own = usize::from(addresses[1] == host);
            self.macs.extend(ends[own].station);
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
                    // Less than two conversations: a host may be the client of two servers.
                    _ if ends[this].serves => 3,
                    _ => 2,
                };
            }
        }
        let likely = scores.into_iter().filter(|&(_, score)| score > 0);
        likely.max_by_key(|&(address, score)| (score, address)).map(|(address, _)| address)
    }

    fn is_elsewhere(&self, address: IpAddr, end: &End) -> bool {
        let is_other = |(interface, mac)| self.macs.get(&interface).is_some_and(|own| *own != mac);
        end.station.is_some_and(is_other) || self.peers.peek(&address).is_some()
    }
}

/// Judging by the first packet of a conversation.
fn is_from_a_server(transport: Transport) -> bool {
    match transport {
        Transport::Tcp(_, TcpKind::Syn) => false,
        Transport::Tcp(_, TcpKind::SynAck) => true,
        _ => transport.ports().is_some_and(|ports| {
            ports.source < FIRST_EPHEMERAL_PORT && ports.destination >= FIRST_EPHEMERAL_PORT
        }),
    }
}
