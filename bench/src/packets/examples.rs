//! The policies in `examples/` as they are shipped, with their clients, alone and under a flood.

use std::ops::RangeInclusive;

use fastrand::Rng;
use ratelimit_lab::TcpFlags::{self, Ack, Syn};

use super::{ledger::Allowance, row::Row};
use crate::{
    fixtures::Policy,
    rig::{
        Aim, HIGH_PORTS,
        Senders::{self, Known, New},
        Share, Traffic,
    },
};

struct Example {
    name: &'static str,
    config: &'static str,
    /// The limit that most of the clients' packets meet, and that the other programs get.
    rate: u64,
    /// About as many as its `total` has room for.
    clients: u32,
    services: &'static [Share],
    flood: (Senders, &'static Share),
}

const fn to(weight: usize, tcp: Option<TcpFlags>, ports: RangeInclusive<u16>) -> Share {
    Share { weight, tcp, source_ports: 1024..=65535, ports }
}

/// Each client has one established connection.
const fn connected(weight: usize, port: u16) -> Share {
    Share { weight, tcp: Some(Ack), source_ports: 40_000..=40_000, ports: port..=port }
}

macro_rules! shipped {
    ($name:literal) => {
        include_str!(concat!("../../../examples/", $name))
    };
}

static WEB: [Share; 3] = [connected(56, 443), to(4, Some(Syn), 443..=443), connected(4, 80)];

static EXAMPLES: [Example; 7] = [
    Example {
        name: "game-server",
        config: shipped!("game-server.toml"),
        rate: 600,
        clients: 4000,
        services: &[to(58, None, 27015..=27020), connected(5, 27015), connected(1, 22)],
        flood: (New, &to(64, None, 27015..=27015)),
    },
    Example {
        name: "game-server-docker",
        config: shipped!("game-server-docker.toml"),
        rate: 600,
        clients: 4000,
        services: &[to(60, None, 30015..=30015), connected(4, 22)],
        flood: (Known(500), &to(64, None, 30015..=30015)),
    },
    Example {
        name: "dns-server",
        config: shipped!("dns-server.toml"),
        rate: 200,
        clients: 30_000,
        services: &[to(58, None, 53..=53), to(1, Some(Syn), 53..=53), connected(5, 53)],
        flood: (New, &to(64, None, 53..=53)),
    },
    Example {
        name: "sip-server",
        config: shipped!("sip-server.toml"),
        rate: 2000,
        clients: 3000,
        services: &[to(63, None, 10000..=20000), to(1, None, 5060..=5061)],
        flood: (Known(2000), &to(64, None, 5060..=5060)),
    },
    Example {
        name: "udp-reflection",
        config: shipped!("udp-reflection.toml"),
        rate: 100,
        clients: 30_000,
        services: &[
            connected(60, 443),
            Share { weight: 3, tcp: Some(Syn), source_ports: HIGH_PORTS, ports: 443..=443 },
            // Replies to the host.
            Share { weight: 1, tcp: None, source_ports: 53..=53, ports: 40_053..=40_053 },
        ],
        flood: (
            Known(10_000),
            &Share { weight: 64, tcp: None, source_ports: 1900..=1900, ports: 1024..=65535 },
        ),
    },
    Example {
        name: "web-behind-cdn",
        config: shipped!("web-behind-cdn.toml"),
        rate: 200,
        clients: 3000,
        services: &WEB,
        flood: (New, &to(64, Some(Syn), 443..=443)),
    },
    Example {
        name: "web-server",
        config: shipped!("web-server.toml"),
        rate: 200,
        clients: 3000,
        services: &WEB,
        flood: (New, &to(64, Some(Ack), 443..=443)),
    },
];

pub fn all(seed: u64) -> Vec<Row> {
    let mut random = Rng::with_seed(seed);
    let rows = EXAMPLES.iter().flat_map(|example| {
        let &Example { name, rate, clients, services, flood, .. } = example;
        let clients = random.u32(clients / 5 * 4..=clients / 5 * 6);
        let row = |circumstances: &str, flood, pace| {
            let row = Row::new(&format!("example {name}, {circumstances}"), Known(clients), rate);
            let traffic = Traffic { aim: Aim::Clients { services, flood }, pace, ..row.traffic };
            let policy = Policy {
                file: Some(("cdn.txt", shipped!("cdn.txt"))),
                ..Policy::new(example.config)
            };
            Row { traffic, ..row.with(policy).all_passing().faster(2.0) }
        };
        // The heaviest clients send 60% of their limit.
        let pace = clients * rate as u32 * 6 / 10 / Traffic::HEAVIEST_CLIENT;
        let flooded = row("under a flood", Some(flood), None);
        [
            row("alone", None, Some(pace)),
            Row { allowance: Allowance::Some, baseline_allowance: Allowance::Any, ..flooded },
        ]
    });
    rows.flat_map(Row::in_both_families).collect()
}
