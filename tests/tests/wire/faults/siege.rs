//! Traffic for which every verdict is known, so that one wrong packet shows.

use std::thread;
use std::time::Duration;

use ratelimit_tests::{Flood, Testbed, ip, meanwhile};

/// Top-level keys go before this, and other tables after it.
pub const POLICY: &str = r#"
[[rule]]
name = "login"
ports = [22]
rate = "1/hour"
ban = { after = 2, within = "1m", for = "1h" }

[[rule]]
name = "service"
ports = [53]
rate = "1M/s"

[[rule]]
name = "closed"
ports = [23]
action = "drop"

[default]
rate = "1/hour"
"#;

const CLIENT: (&str, u16) = ("203.0.113.1", 53);
const ALLOWED: (&str, u16) = ("2001:db8:1::1", 23);
const SPENT: [(&str, u16); 2] = [("203.0.113.2", 9), ("2001:db8:2::1", 9)];
pub const BANNED: [(&str, u16); 2] = [("203.0.113.3", 53), ("2001:db8:3::1", 53)];
const DENIED: (&str, u16) = ("203.0.113.4", 53);
const UNWELCOME: (&str, u16) = ("203.0.113.5", 23);

pub struct Siege {
    /// How often the fault may refill the buckets.
    pub refills: u64,
}

impl Siege {
    pub const STRICT: Self = Self { refills: 0 };

    /// A daemon with [`POLICY`] must run before and after `fault`.
    pub fn during<T>(self, bed: &Testbed, fault: impl FnOnce() -> T) -> T {
        let packet = |(source, port)| bed.udp(source).ports(40000, port);
        bed.ok(&format!("allow {}", ALLOWED.0));
        bed.ok(&format!("deny {}", DENIED.0));
        for source in SPENT.into_iter().chain(BANNED.map(|(source, _)| (source, 22))) {
            assert_eq!(bed.flood(&packet(source), Flood::of(5)).1.packets, 1);
        }
        let sources = [[CLIENT, ALLOWED], SPENT, BANNED, [DENIED, UNWELCOME]].concat();
        let frames: Vec<_> = sources.iter().map(|&it| packet(it).frame().unwrap()).collect();

        let (counted, arrived) = (on_eth0(bed), bed.wire.arrived().unwrap());
        let (mut rounds, mut result) = (0, None);
        let delivered = bed.wire.deliver(|sender| {
            let round = || {
                sender.send(&frames).unwrap();
                rounds += 1;
                thread::sleep(Duration::from_micros(300));
            };
            result = Some(meanwhile(round, fault));
            Ok(rounds * frames.len() as u64)
        });
        let delivered = delivered.unwrap();
        for source in sources {
            let due = match source {
                CLIENT | ALLOWED => rounds..=rounds,
                _ if SPENT.contains(&source) => 0..=self.refills,
                _ => 0..=0,
            };
            let got = delivered.of(ip(source.0));
            assert!(due.contains(&got), "{source:?} got {got} of {rounds} through, not {due:?}");
        }
        let (counted, arrived) = (on_eth0(bed) - counted, bed.wire.arrived().unwrap() - arrived);
        assert_eq!(counted, arrived, "the counters have lost packets");
        result.unwrap()
    }
}

fn on_eth0(bed: &Testbed) -> u64 {
    let stats = bed.json("stats");
    let eth0 = stats["interfaces"].as_array().unwrap().iter().find(|it| it["name"] == "eth0");
    ratelimit_tests::Counters::from_stats(eth0.unwrap()).unwrap().total()
}

/// How many of `count` packets from `source` to the rule `service` get through.
pub fn served(bed: &Testbed, source: &str, count: u64) -> u64 {
    bed.flood(&bed.udp(source).ports(40000, 53), Flood::of(count)).1.of(ip(source))
}
