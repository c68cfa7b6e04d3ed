//! Both clients send for a while, and the test host counts what reaches it.

use std::{
    fmt::{self, Display},
    net::{IpAddr, Ipv4Addr},
    panic, thread,
    time::Duration,
};

use anyhow::Result;
use ratelimit_lab::{Counters, Family, Flood, Packet, Sender, Wire};
use serde::Serialize;

const LENGTH: Duration = Duration::from_millis(2500);

pub const CLIENTS: [TestClient; 2] = [
    TestClient {
        name: "flooder",
        source: IpAddr::V4(Ipv4Addr::new(203, 0, 113, 66)),
        rate: 20_000,
    },
    TestClient { name: "polite", source: IpAddr::V4(Ipv4Addr::new(198, 51, 100, 7)), rate: 40 },
];

#[derive(Clone, Copy, Serialize)]
pub struct TestClient {
    name: &'static str,
    source: IpAddr,
    /// Packets a second.
    rate: u64,
}

#[derive(Serialize)]
pub struct Phase {
    /// What was run just before it.
    command: Option<String>,
    seconds: f64,
    clients: Vec<Delivery>,
}

#[derive(Serialize)]
struct Delivery {
    #[serde(flatten)]
    client: TestClient,
    sent: u64,
    passed: u64,
    dropped: u64,
}

impl Phase {
    pub fn measure(wire: &Wire, command: Option<&str>) -> Result<Self> {
        let server = wire.addresses(Family::V4).server;
        let mut sent = Vec::new();
        let delivered = wire.deliver(|sender| {
            sent = thread::scope(|scope| {
                let threads = CLIENTS.map(|who| scope.spawn(move || who.send(sender, server)));
                let results = threads.into_iter().map(|thread| thread.join());
                results
                    .map(|r| r.unwrap_or_else(|why| panic::resume_unwind(why)))
                    .collect::<Result<_>>()
            })?;
            Ok(sent.iter().sum())
        })?;
        let delivery = |(client, sent): (TestClient, u64)| {
            let passed = delivered.of(client.source);
            Delivery { client, sent, passed, dropped: sent - passed }
        };
        Ok(Self {
            command: command.map(str::to_owned),
            seconds: LENGTH.as_secs_f64(),
            clients: CLIENTS.into_iter().zip(sent).map(delivery).collect(),
        })
    }
}

impl TestClient {
    fn send(self, sender: &Sender, server: IpAddr) -> Result<u64> {
        let flood = Flood::lasting(LENGTH).rate(self.rate);
        Ok(sender.flood(&Packet::udp(self.source, server), flood)?.packets)
    }
}

/// What a limiter that ran through `phases` should have counted.
pub fn sum(phases: &[&Phase]) -> Counters {
    let deliveries = || phases.iter().flat_map(|phase| &phase.clients);
    Counters {
        passed: deliveries().map(|delivery| delivery.passed).sum(),
        dropped: deliveries().map(|delivery| delivery.dropped).sum(),
        would_drop: 0,
    }
}

impl Display for TestClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<9}{:<14}{:>6} packets a second", self.name, self.source, self.rate)
    }
}

impl Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BAR: usize = 20;
        let length = format!("in {} s", self.seconds);
        writeln!(f, "  {length:<9}    sent   passed  dropped  passed/s  share passed")?;
        for Delivery { client, sent, passed, dropped } in &self.clients {
            let share = *passed as f64 / (*sent).max(1) as f64;
            let bar = "█".repeat((share * BAR as f64).round() as usize);
            let (name, rate, percent) = (client.name, *passed as f64 / self.seconds, share * 100.0);
            writeln!(
                f,
                "  {name:<9}{sent:>8}{passed:>9}{dropped:>9}{rate:>10.0}  {bar:·<BAR$} {percent:5.1}%"
            )?;
        }
        Ok(())
    }
}
