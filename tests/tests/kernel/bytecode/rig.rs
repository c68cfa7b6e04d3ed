//! A simulation with a clock, set up from the text of a configuration.

use std::{net::IpAddr, path::Path};

pub use ratelimit_common::time::{MILLISECOND, SECOND};
use ratelimit_dataplane::kernel::{Arrival, Outcome, Reason, Simulation, SourceRow};
use ratelimit_policy::{
    clock::Moment,
    config::{Config, Flags},
    lists,
    lists::Occasion,
    model::{Access, Entry, HostFacts, Lists, Policy},
    resolve::Inputs,
    store::Changes,
    value::Source,
};
use ratelimit_tests::{Addresses, Family, Packet, TcpFlags, ip};

pub const GATEWAYS: [&str; 2] = ["203.0.113.1", "2001:db8:0:1::fe"];
pub const OVER_RATE: Outcome = Outcome::Dropped(Reason::Rate);
/// A moment at which both a second and a simulated tick of 1,000,001 ns start.
pub const ALIGNED: u64 = 1_000_001 * SECOND;
/// Readers hide what has ended by the real clock, so the fake one starts after any real uptime.
const START: u64 = 500 * ALIGNED + 10 * SECOND;
/// A test run takes about a page; the scene tells the program the whole length.
const HEADERS: usize = 3000;

pub struct Rig {
    pub simulation: Simulation,
    pub policy: Policy,
    pub now: u64,
    /// What the socket lookup answers.
    pub own_connection: bool,
}

impl Rig {
    pub fn new(config: &str) -> Self {
        let (policy, lists) = assemble(&parse(config).unwrap());
        let mut simulation = Simulation::new(4096).unwrap();
        simulation.apply(&policy, Some(&lists)).unwrap();
        Self { simulation, policy, now: START, own_connection: false }
    }

    pub fn reload(&mut self, config: &str) {
        let (policy, lists) = assemble(&parse(config).unwrap());
        self.apply(policy, Some(&lists));
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Policy)) {
        let mut policy = self.policy.clone();
        change(&mut policy);
        self.apply(policy, None);
    }

    pub fn apply(&mut self, policy: Policy, lists: Option<&Lists>) {
        self.simulation.apply(&policy, lists).unwrap();
        self.policy = policy;
    }

    pub fn add_entry(&mut self, access: Access, source: &str, nanos: u64) {
        let (source, until) = (source.parse::<Source>().unwrap().net(), self.after(nanos));
        self.change(|policy| policy.entries.push(Entry { source, access, until }));
    }

    pub fn after(&self, nanos: u64) -> Moment {
        Moment(self.now + nanos)
    }

    pub fn judge(&mut self, frame: &[u8]) -> Outcome {
        let arrival = Arrival {
            frame: &frame[..frame.len().min(HEADERS)],
            frame_len: frame.len() as u32,
            at: Moment(self.now),
            own_connection: self.own_connection,
        };
        self.simulation.judge(&[arrival]).unwrap()[0].outcome
    }

    pub fn outcome(&mut self, packet: &Packet) -> Outcome {
        self.judge(&packet.frame().unwrap())
    }

    /// How many of `count` copies are delivered at this moment.
    pub fn passes(&mut self, packet: &Packet, count: u64) -> u64 {
        self.stream(packet, count, 0).len() as u64
    }

    /// Sends `count` copies, `gap` apart, and returns when each delivered one was sent.
    pub fn stream(&mut self, packet: &Packet, count: u64, gap: u64) -> Vec<u64> {
        let (frame, mut delivered) = (packet.frame().unwrap(), Vec::new());
        for _ in 0..count {
            if !matches!(self.judge(&frame), Outcome::Dropped(_)) {
                delivered.push(self.now);
            }
            self.now += gap;
        }
        delivered
    }

    pub fn sources(&self) -> impl Iterator<Item = SourceRow> + use<> {
        let scan = self.simulation.filter.reader().sources().unwrap();
        (0..scan.rows.len()).map(move |at| scan.describe(&scan.rows[at]))
    }

    /// The packets and bytes in the counters that `wanted` picks by rule and outcome.
    pub fn counted(&self, wanted: impl Fn(Option<&str>, Outcome) -> bool) -> (u64, u64) {
        let counters = self.simulation.filter.counters().unwrap().into_iter();
        let counters = counters.filter(|it| wanted(it.rule.as_deref(), it.outcome));
        counters.fold((0, 0), |(packets, bytes), it| (packets + it.packets, bytes + it.bytes))
    }
}

pub fn parse(config: &str) -> anyhow::Result<Config> {
    Config::parse(config, Path::new("/test.toml"), &Flags::default())
}

pub fn assemble(config: &Config) -> (Policy, Lists) {
    let host = &HostFacts { gateways: GATEWAYS.map(ip).into(), ..HostFacts::default() };
    let none = &Changes::default();
    let policy = Inputs { config, fleet: none, local: none, host }.policy(Moment(START));
    (policy, lists::load(config, host, Occasion::Check).unwrap().lists)
}

pub fn server(source: &str) -> IpAddr {
    Addresses::new(Family::of(ip(source)), 0).server
}

pub fn udp(source: &str) -> Packet {
    Packet::udp(ip(source), server(source))
}

pub fn tcp(source: &str, flags: TcpFlags) -> Packet {
    Packet::tcp(ip(source), server(source), flags)
}
