//! What a real DNS server's clients get during a flood, under each kind of protection.

mod clients;
mod nsd;
mod protection;

use std::net::Ipv4Addr;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use ratelimit_lab::{Family, Flood, Packet, Sources, Wire, WireOptions};
use serde::Serialize;

use self::clients::{Clients, Service};
use self::protection::Protection;
use crate::cpu;
use crate::options::Options;
use crate::report::{Chart, Report};

const METHOD: &str = "NSD and the clients share one CPU. Another sends valid queries flat out over \
    a veth pair, and also runs the server's receive path and filter: a costlier filter slows the \
    flood, which a real one would not allow. Every protection holds a source to 10 queries a \
    second, with a burst of 20 and a table of 262,144. Six known clients were asking before the \
    flood, and six new ones start during it; each is a dnsperf at 8 queries a second with no \
    retries. Latency is the median and 99th percentile of the answered queries.";

/// Each lab host has its own, in memory.
const FILES: &str = "/run/ratelimit";

const FLOODS: [(&str, Sources); 3] = [
    ("1-source flood", Sources::One),
    ("10,000-source flood", Sources::Cycle(10_000)),
    ("spoofed flood", Sources::RANDOM),
];

/// For bursts to be spent and tables to fill before the clients are measured.
const LEAD_IN_SECONDS: u64 = 2;

#[derive(Serialize)]
struct Outcome {
    flood_per_second: f64,
    /// What the server sent, nearly all of it to the flood's supposed sources.
    answers_per_second: f64,
    known: Service,
    new: Service,
}

pub fn run(options: &Options) -> Result<Report> {
    let columns = [
        "Case",
        "Flood/s",
        "Answers/s",
        "Known answered",
        "Latency ms",
        "New answered",
        "Latency ms",
    ];
    let mut report = Report::new(METHOD, columns);
    let title = "Legitimate queries answered, in percent (more is better)";
    let mut chart = Chart::new(title, Protection::ALL.map(Protection::name));
    for (flood, sources) in FLOODS {
        let mut outcomes = Vec::new();
        for protection in Protection::ALL {
            let name = format!("{flood}, {}", protection.name());
            if options.selects(&name) {
                let outcome = measure(protection, sources, options.effort(15, 2));
                outcomes.extend(report.add(&name, outcome, cells)?);
            }
        }
        if outcomes.len() == Protection::ALL.len() {
            let (known, new) = (format!("{flood}, known clients"), format!("{flood}, new clients"));
            chart.add(&known, outcomes.iter().map(|outcome| outcome.known.answered_percent));
            chart.add(&new, outcomes.iter().map(|outcome| outcome.new.answered_percent));
        }
    }
    report.chart = Some(chart);
    Ok(report)
}

fn measure(protection: Protection, sources: Sources, seconds: u64) -> Result<Outcome> {
    let cpus = cpu::first(2)?;
    let wire = Wire::new(WireOptions::default())?;
    let _daemon = protection.set_up(&wire)?;
    let (known, new) = (Clients::new(&wire, 0)?, Clients::new(&wire, 1)?);
    let (sender, server) = (wire.sender()?, wire.addresses(Family::V4).server);
    let query = Packet::udp(Ipv4Addr::new(100, 64, 0, 1).into(), server);
    let query = query.ports(40000, 53).payload(nsd::QUERY);
    let flood = Flood::lasting(Duration::from_secs(LEAD_IN_SECONDS + seconds + 1)).sources(sources);

    thread::scope(|scope| {
        let prepare = cpu::spawn_on(scope, cpus[1], || {
            let nsd = nsd::start(&wire)?;
            let calm = known.ask(1)?.finish()?.answered_percent;
            ensure!(calm == 100.0, "with no flood, {calm}% of the queries were answered");
            Ok(nsd)
        });
        let _nsd = cpu::join(prepare)?;

        let flooding = cpu::spawn_on(scope, cpus[0], || sender.flood(&query, flood));
        let asking = cpu::spawn_on(scope, cpus[1], || {
            thread::sleep(Duration::from_secs(LEAD_IN_SECONDS));
            let (known, new) = (known.ask(seconds)?, new.ask(seconds)?);
            Ok((known.finish()?, new.finish()?))
        });
        let (sent, (known, new)) = (cpu::join(flooding)?, cpu::join(asking)?);
        let per_second = |count: u64| count as f64 / sent.elapsed.as_secs_f64();
        Ok(Outcome {
            flood_per_second: per_second(sent.packets),
            answers_per_second: per_second(wire.returned()?),
            known,
            new,
        })
    })
}

fn cells(outcome: &Outcome) -> Vec<String> {
    let rates = [outcome.flood_per_second, outcome.answers_per_second];
    let service = |service: &Service| {
        let latency = service.median_ms.zip(service.p99_ms);
        let latency = latency.map(|(median, p99)| format!("{median:.2} / {p99:.2}"));
        [format!("{:.1}%", service.answered_percent), latency.unwrap_or_default()]
    };
    [rates.map(|rate| format!("{rate:.0}")), service(&outcome.known), service(&outcome.new)]
        .concat()
}
