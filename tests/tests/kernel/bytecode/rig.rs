//! A simulation with a clock, set up from the text of a configuration.

use std::{net::IpAddr, path::Path, time::Duration};

pub use ratelimit_common::time::{MILLISECOND, SECOND};
use ratelimit_dataplane::kernel::{
    Arrival, Connection, Machine, Outcome, Reason, Simulation, SourceRow,
};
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
/// A moment at which a second, a tick and a step of any sliding window in these tests start.
pub const ALIGNED: u64 = 1_008_000 * SECOND;
/// Readers hide what has ended by the real clock, so the fake one starts after any real uptime.
const START: u64 = 500 * ALIGNED + 10 * SECOND;
/// A test run takes about a page; the test input tells the program the whole length.
const HEADERS: usize = 3000;

pub struct Rig {
    pub simulation: Simulation,
    pub policy: Policy,
    pub now: u64,
    pub cpu: u32,
    /// Stands in for the tables of flows, unless it is none.
    pub connection: Connection,
}

pub struct Sent<'a> {
    pub frame: &'a [u8],
    pub at: u64,
    pub cpu: u32,
}

/// Sends from one new IPv4 address after the other.
pub struct Forger {
    frame: Vec<u8>,
    first: u32,
    /// How often each address is used.
    times: u32,
    sent: u32,
}

impl Forger {
    pub fn new(port: u16, times: u32) -> Self {
        Self {
            frame: udp("20.0.0.0").ports(9, port).frame().unwrap(),
            first: 20 << 24,
            times,
            sent: 0,
        }
    }

    pub fn in_network(self, first_byte: u8) -> Self {
        Self { first: u32::from(first_byte) << 24, ..self }
    }

    pub fn starting_at(self, host: u32) -> Self {
        Self { first: self.first + host, ..self }
    }
}

impl Rig {
    pub fn new(config: &str) -> Self {
        Self::on(4096, machine(4, MILLISECOND), config)
    }

    pub fn on(max_sources: u32, machine: Machine, config: &str) -> Self {
        let (policy, lists) = assemble(&parse(config).unwrap());
        let mut simulation = Simulation::new(max_sources, machine).unwrap();
        simulation.apply(&policy, Some(&lists)).unwrap();
        Self { simulation, policy, now: START, cpu: 0, connection: Connection::NONE }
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
            cpu: self.cpu,
            connection: self.connection,
        };
        self.simulation.judge(&[arrival]).unwrap()[0].outcome
    }

    /// Shows the TC program a packet that leaves.
    pub fn send(&mut self, packet: &Packet) {
        self.send_frame(&packet.frame().unwrap());
    }

    pub fn send_frame(&mut self, frame: &[u8]) {
        self.simulation.send(frame, Moment(self.now)).unwrap();
    }

    /// Leaves the clock at the last packet's time.
    pub fn judge_all(&mut self, packets: &[Sent]) -> Vec<Outcome> {
        let arrivals = packets.iter().map(|&Sent { frame, at, cpu }| {
            self.now = at;
            Arrival {
                frame,
                frame_len: frame.len() as u32,
                at: Moment(at),
                cpu,
                connection: Connection::NONE,
            }
        });
        let arrivals = Vec::from_iter(arrivals);
        self.simulation.judge(&arrivals).unwrap().into_iter().map(|it| it.outcome).collect()
    }

    /// Sends the frames `gap` apart, and returns how many passed.
    pub fn passes_of<'a>(
        &mut self,
        frames: impl IntoIterator<Item = &'a Vec<u8>>,
        gap: u64,
    ) -> u64 {
        let (start, cpu) = (self.now, self.cpu);
        let sent = (1..).zip(frames).map(|(nth, frame)| Sent { frame, at: start + nth * gap, cpu });
        self.judge_all(&Vec::from_iter(sent))
            .into_iter()
            .filter(|it| *it == Outcome::Passed)
            .count() as u64
    }

    /// Sends the forger's next packets `gap` apart, and returns how many passed.
    pub fn forge(&mut self, forger: &mut Forger, packets: u64, gap: u64) -> u64 {
        let mut frames = vec![forger.frame.clone(); 4000];
        let batch = |sent: u64| {
            let frames = &mut frames[..(packets - sent).min(4000) as usize];
            for frame in &mut *frames {
                frame[26..30]
                    .copy_from_slice(&(forger.first + forger.sent / forger.times).to_be_bytes());
                forger.sent += 1;
            }
            self.passes_of(&*frames, gap)
        };
        (0..packets).step_by(4000).map(batch).sum()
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

pub fn machine(cpus: u32, tick: u64) -> Machine {
    Machine { possible_cpus: cpus, online_cpus: cpus, tick: Duration::from_nanos(tick) }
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
