//! The legitimate clients: one dnsperf for each address, well within the limit.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use ratelimit_lab::{Family, Process, Wire};
use serde::Serialize;

use super::{FILES, nsd};
use crate::report::quantile;

const CLIENTS: u8 = 6;
const QUERIES_PER_SECOND: u32 = 8;

/// A group of clients on the wire's client host.
pub struct Clients<'a> {
    wire: &'a Wire,
    addresses: Vec<Ipv4Addr>,
}

pub struct Asking(Vec<Process>);

#[derive(Serialize)]
pub struct Service {
    queries: usize,
    pub answered_percent: f64,
    /// Of the answered queries, if there are any.
    pub median_ms: Option<f64>,
    pub p99_ms: Option<f64>,
}

impl<'a> Clients<'a> {
    pub fn new(wire: &'a Wire, group: u8) -> Result<Self> {
        let addresses: Vec<_> = (1..=CLIENTS).map(|n| Ipv4Addr::new(198, 19, group, n)).collect();
        for address in &addresses {
            wire.client().ip(&format!("address add {address}/32 dev lo"))?;
        }
        wire.client().write(format!("{FILES}/queries"), format!("{} A\n", nsd::NAME))?;
        Ok(Self { wire, addresses })
    }

    /// Starts asking. A query that has no answer after a second is lost, and is not repeated.
    pub fn ask(&self, seconds: u64) -> Result<Asking> {
        let server = self.wire.addresses(Family::V4).server;
        let start = |address| {
            let arguments = format!(
                "-v -s {server} -a {address} -d {FILES}/queries -Q {QUERIES_PER_SECOND} \
                 -l {seconds} -t 1"
            );
            let mut command = self.wire.client().command("dnsperf");
            command.args(arguments.split(' '));
            Process::spawn(command)
        };
        self.addresses.iter().map(start).collect::<Result<_>>().map(Asking)
    }
}

impl Asking {
    pub fn finish(self) -> Result<Service> {
        let (mut queries, mut latencies) = (0, Vec::new());
        for mut dnsperf in self.0 {
            let (status, output) = (dnsperf.wait()?, dnsperf.output()?);
            ensure!(status.success(), "dnsperf failed: {output}");
            let sent = output.lines().find_map(|line| line.trim().strip_prefix("Queries sent:"));
            queries += sent.context("dnsperf printed no summary")?.trim().parse::<usize>()?;
            // Each answer is a line such as `> NOERROR www.example.test A 0.000123`.
            for line in output.lines().filter(|line| line.starts_with("> NOERROR")) {
                let seconds = line.rsplit(' ').next().unwrap_or(line);
                latencies.push(seconds.parse::<f64>()? * 1e3);
            }
        }
        ensure!(queries > 0, "dnsperf sent no query");
        Ok(Service {
            queries,
            answered_percent: latencies.len() as f64 / queries as f64 * 100.0,
            median_ms: quantile(&latencies, 0.5),
            p99_ms: quantile(&latencies, 0.99),
        })
    }
}
