//! Finds the services that are busy enough to get a rule.

use std::{cmp::Reverse, net::IpAddr};

use anyhow::Result;
use foldhash::HashMap;

use ratelimit_common::flow::Connection;

use crate::recording::{Received, Recording, TcpKind, Transport};

const MAX_SERVICES: usize = 16;
const MIN_PACKETS: u64 = 100;
const SSH: u16 = 22;
/// If more ports than this get packets, a scan or flood is hitting random ports. A service must
/// then be much busier than those.
const MANY_PORTS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Service {
    /// Only new connections and stray packets.
    Tcp(u16),
    Udp(u16),
    Icmp,
    /// Only new connections. A limit that fits typing would stall the next file copy.
    Ssh,
    /// Whatever no other rule matches.
    Rest,
}

/// The busy services, the busiest first.
pub struct Services {
    pub busy: Vec<Service>,
    /// Packets that belong to none of them, without replies and established connections.
    pub uncovered: u64,
}

#[derive(Default)]
struct Load {
    packets: u64,
    /// Those of them that belong to no established connection.
    limitable: u64,
    first_source: Option<IpAddr>,
    several_sources: bool,
}

impl Service {
    /// `None` for what no suggested rule limits.
    fn of(transport: Transport) -> Option<Self> {
        Some(match transport {
            Transport::Tcp(ports, TcpKind::Syn) if ports.destination == SSH => Self::Ssh,
            Transport::Tcp(ports, _) if ports.destination == SSH => return None,
            Transport::Tcp(ports, _) if ports.destination != 0 => Self::Tcp(ports.destination),
            Transport::Udp(ports) if ports.destination != 0 => Self::Udp(ports.destination),
            Transport::Icmp(_) => Self::Icmp,
            Transport::NeighbourDiscovery => return None,
            _ => Self::Rest,
        })
    }

    pub fn name(self) -> String {
        match self {
            Self::Tcp(port) => format!("tcp-{port}"),
            Self::Udp(port) => format!("udp-{port}"),
            Self::Icmp => "icmp".to_owned(),
            Self::Ssh => "ssh-connections".to_owned(),
            Self::Rest => "default".to_owned(),
        }
    }

    /// The first lines of its rule in a configuration.
    pub fn heading(self) -> String {
        let conditions = match self {
            Self::Tcp(port) => format!("protocol = \"tcp\"\nports = [{port}]\nestablished = false"),
            Self::Udp(port) => format!("protocol = \"udp\"\nports = [{port}]"),
            Self::Icmp => "protocol = \"icmp\"".to_owned(),
            Self::Ssh => format!("protocol = \"tcp\"\nports = [{SSH}]\nsyn = true"),
            Self::Rest => {
                let ssh =
                    format!("protocol = \"tcp\"\nports = [{SSH}]\nsyn = false\naction = \"pass\"");
                let transfers = "name = \"transfers\"\nestablished = true\naction = \"pass\"";
                return format!(
                    "[[rule]]\nname = \"ssh-sessions\"\n{ssh}\n\n[[rule]]\n{transfers}\n\n[default]"
                );
            }
        };
        format!("[[rule]]\nname = \"{}\"\n{conditions}", self.name())
    }

    /// A source with this many packets a second is never an outlier, however quiet the others are.
    pub fn min_peak(self) -> u32 {
        match self {
            // The default rule also covers traffic that did not occur during the capture.
            Self::Rest => 500,
            // One page can take a connection for each of its files.
            Self::Tcp(_) => 100,
            _ => 10,
        }
    }
}

impl Services {
    pub fn of(recording: &Recording) -> Result<Self> {
        let mut loads = HashMap::<Service, Load>::default();
        recording.play("Finding the services", |received| {
            if let Some(service) = Service::of(received.transport).filter(|_| !received.is_reply())
            {
                let load = loads.entry(service).or_default();
                load.packets += 1;
                load.limitable += u64::from(received.connection == Connection::NONE);
                load.several_sources |=
                    *load.first_source.get_or_insert(received.source) != received.source;
            }
            Ok(())
        })?;

        let mut loads = Vec::from_iter(loads);
        loads.sort_unstable_by_key(|(service, load)| (Reverse(load.packets), *service));
        let noise = loads.get(MANY_PORTS).map_or(0, |(_, load)| load.packets);
        let is_busy = |(service, load): &&(Service, Load)| {
            load.packets >= MIN_PACKETS.max(10 * noise)
                && match service {
                    // With one peer, a high port is more likely one call or transfer.
                    Service::Tcp(1024..) | Service::Udp(1024..) => load.several_sources,
                    service => *service != Service::Rest,
                }
        };
        let busy: Vec<_> = loads.iter().filter(is_busy).take(MAX_SERVICES).collect();
        let covered: u64 = busy.iter().map(|(_, load)| load.packets).sum();
        let limitable = |(_, load): &(Service, Load)| load.limitable;
        let mut services = Self {
            busy: busy.iter().map(|(service, _)| *service).collect(),
            uncovered: loads.iter().map(limitable).sum::<u64>()
                - busy.iter().copied().map(limitable).sum::<u64>(),
        };
        if services.uncovered >= MIN_PACKETS.max(covered) {
            services.busy.push(Service::Rest);
            services.uncovered = 0;
        }
        Ok(services)
    }

    /// The position in `busy` of the service that a packet is for, unless it is a reply.
    pub fn position(&self, received: &Received) -> Option<usize> {
        let service = Service::of(received.transport).filter(|_| !received.is_reply())?;
        self.busy.iter().position(|&busy| busy == service || busy == Service::Rest)
    }
}
