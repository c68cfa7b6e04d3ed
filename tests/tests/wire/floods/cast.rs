//! The real sources that meet a flood, and what each kind is owed.

use std::collections::HashMap;
use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use ratelimit_tests::{Family, Flood, Packet, Sources, Tally, Testbed};

/// A storm falls on `hourly` and `default` in equal parts.
pub const POLICY: &str = r#"
[[rule]]
name = "quiet"
ports = [53]
rate = "100/s"

[[rule]]
name = "login"
ports = [22]
rate = "1/hour"
ban = { after = 3, within = "1m", for = "1h" }

[[rule]]
name = "hourly"
from = ["0.0.0.0/1", "2a00::/9", "2001:db8:100::/40"]
rate = "1/hour"

[default]
rate = "100/s"
burst = 300
"#;

const RATE: f64 = 100.0;
const BURST: f64 = 300.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Role {
    /// Each sends once a second.
    Regular,
    /// Each sends every 10 s.
    Seldom,
    Heavy,
    /// Have used up 1/hour, and go on trying.
    Spent,
    /// Have used up 1/hour, and wait for the flood's last second.
    SpentAndSilent,
    Banned,
    Denied,
    /// Strangers, like the next two.
    Allowed,
    /// Sends ten times the rule's rate, which its override permits.
    Raised,
    OnAnotherRule,
    /// Has used up an override of 1/hour.
    Lowered,
}

use Role::*;

#[rustfmt::skip]
const ROLES: [Role; 11] = [
    Regular, Seldom, Heavy, Spent, SpentAndSilent, Banned, Denied, Allowed, Raised, OnAnotherRule,
    Lowered,
];

pub struct Cast<'a> {
    pub bed: &'a Testbed,
    pub family: Family,
    /// The sources in each of the larger groups: a multiple of 10, below 1,024.
    pub crowd: u32,
}

impl Cast<'_> {
    /// Lets those who were there before the flood be there.
    pub fn assemble(&self) {
        let bed = self.bed;
        bed.ok(&format!("allow {}", self.network(Allowed)));
        bed.ok(&format!("deny {}", self.network(Denied)));
        bed.ok(&format!("set {} --rate 2000 --burst 10000", self.network(Raised)));
        bed.ok(&format!("set {} --rate 1/hour", self.network(Lowered)));
        for role in [Regular, Seldom, Heavy, Spent, SpentAndSilent, Lowered] {
            // On a full table, a source that sends once cannot be told from a forged one.
            let size = u64::from(self.size(role));
            let twice = self.each(role, Flood::of(2 * size));
            let due = if matches!(role, Regular | Seldom | Heavy) { 2 * size } else { size };
            assert_eq!(bed.flood(&self.packet(role), twice).1.packets, due, "{role:?}");
        }
        bed.flood(&self.packet(Banned).ports(40000, 22), self.each(Banned, Flood::of(100)));
        assert_eq!(bed.json("status")["table"]["bans"], self.size(Banned));
    }

    /// Sends everybody's traffic for `length`, and checks that each got its due. Returns how many
    /// packets `default` passed.
    pub fn perform(&self, length: Duration) -> u64 {
        let (start, mut sent) = (Instant::now(), HashMap::new());
        let tally = self.bed.wire.deliver(|sender| {
            let play = |role| {
                let (pause, flood) = self.part(role, length);
                thread::sleep(pause);
                (role, sender.flood(&self.packet(role), self.each(role, flood)).unwrap().packets)
            };
            thread::scope(|scope| {
                let players = ROLES.map(|role| scope.spawn(move || play(role)));
                sent.extend(players.map(|player| player.join().unwrap()));
            });
            Ok(sent.values().sum())
        });
        let (tally, elapsed) = (tally.unwrap(), start.elapsed());

        let complaint = |role| {
            let due = match role {
                Regular | Seldom | Allowed | Raised | OnAnotherRule => sent[&role]..=sent[&role],
                Spent | SpentAndSilent | Banned | Denied | Lowered => 0..=0,
                Heavy => {
                    let most = BURST + RATE * elapsed.as_secs_f64() + 1.0;
                    (RATE * length.as_secs_f64()) as u64..=most as u64
                }
            };
            let (sent, got) = (sent[&role], self.delivered(&tally, role));
            (sent == 0 || !due.contains(&got))
                .then(|| format!("{role:?} got {got} of {sent} through, not {due:?}"))
        };
        let complaints: Vec<_> = ROLES.into_iter().filter_map(complaint).collect();
        assert!(complaints.is_empty(), "{complaints:#?}");
        [Regular, Seldom, Heavy, Raised].map(|role| self.delivered(&tally, role)).iter().sum()
    }

    /// How long the group waits, and what it sends then.
    fn part(&self, role: Role, length: Duration) -> (Duration, Flood) {
        let size = u64::from(self.size(role));
        let steadily = |rate| (Duration::ZERO, Flood::lasting(length).rate(rate));
        match role {
            Regular => steadily(size),
            Seldom | Spent | Allowed | OnAnotherRule => steadily(size / 10),
            Heavy | Raised => steadily(1000),
            Banned | Denied | Lowered => steadily(20),
            SpentAndSilent => (length - Duration::from_secs(1), Flood::of(size)),
        }
    }

    fn size(&self, role: Role) -> u32 {
        match role {
            Heavy | Raised | Lowered => 1,
            Banned | Denied => 10,
            _ => self.crowd,
        }
    }

    fn each(&self, role: Role, flood: Flood) -> Flood {
        flood.sources(Sources::Cycle(self.size(role)))
    }

    fn delivered(&self, tally: &Tally, role: Role) -> u64 {
        let (size, first) = (self.size(role), self.first(role));
        (0..size).map(|index| tally.of(Sources::Cycle(size).nth(first, index.into()))).sum()
    }

    fn packet(&self, role: Role) -> Packet {
        let port = if role == OnAnotherRule { 53 } else { 9 };
        self.bed.udp(&self.first(role).to_string()).ports(40000, port)
    }

    fn network(&self, role: Role) -> String {
        format!("{}/{}", self.first(role), if self.family == Family::V4 { 22 } else { 48 })
    }

    fn first(&self, role: Role) -> IpAddr {
        let number = role as u8;
        match (self.family, matches!(role, Spent | SpentAndSilent)) {
            (Family::V4, true) => [100, 64, 4 * number, 0].into(),
            (Family::V4, false) => [198, 19, 4 * number, 0].into(),
            (Family::V6, hourly) => {
                let site = u16::from_be_bytes([hourly.into(), number]);
                [0x2001, 0xdb8, site, 0, 0, 0, 0, 1].into()
            }
        }
    }
}
