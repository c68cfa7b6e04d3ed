//! Measures one row: every program takes its turn in every round, so that all meet the same noise.

use std::net::UdpSocket;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ratelimit_lab::Program;
use serde::Serialize;

use super::contender::Contender;
use super::rows::{Row, Target};
use crate::options::Options;
use crate::rig::{Lane, Rig, Senders, Traffic};
use crate::server::Server;

/// Below this a difference of two timings is noise, and a ratio to it would mean nothing.
const RESOLUTION_NANOS: f64 = 0.5;

#[derive(Serialize)]
pub struct Outcome {
    pub ratelimit: Cost,
    pub baseline: Cost,
    /// ratelimit without the row's feature.
    pub without: Option<Cost>,
    /// In the order of the command line.
    pub peers: Vec<Cost>,
    /// What was taken off ratelimit's and the baseline's times.
    driver_nanos: f64,
    /// The share of the packets that ratelimit passed, warm-ups included.
    pub passed_share: f64,
    pub speedup: f64,
    pub target: Option<Target>,
    pub met: Option<bool>,
}

/// Nanoseconds a packet on each CPU: the median of the rounds, and their range.
#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    pub nanos: f64,
    pub min: f64,
    pub max: f64,
}

pub fn run(row: &Row, options: &Options) -> Result<Outcome> {
    let rig = &mut Rig::load(row.rate)?;
    let policies = [&row.policy].into_iter().chain(&row.without);
    let servers: Vec<_> = policies.map(Server::start).collect::<Result<_>>()?;
    let host = servers[0].host();
    let _listener = host.run(|| Ok(UdpSocket::bind(("::", Traffic::HIGH_PORT))?))?;

    let mut ours = Vec::new();
    for server in &servers {
        let mut contender = Contender::new(rig, server.program()?, server.host())?;
        contender.introduce(rig, row)?;
        ours.push(contender);
    }
    let mut enter = |program| Contender::new(rig, program, host);
    let peers = options.peers.iter().map(|peer| enter(Program::from_id(peer.program_id)?));
    let mut peers: Vec<_> = peers.collect::<Result<_>>()?;
    let mut baseline = Contender::new(rig, rig.baseline()?, host)?;
    let mut idle = Vec::new();
    for lane in [Lane::Frags, Lane::Linear] {
        if ours.iter().chain(&peers).chain([&baseline]).any(|other| other.lane == lane) {
            idle.push(Contender::new(rig, rig.idle(lane)?, host)?);
        }
    }

    let (rounds, millis) = options.effort((7, 150), (3, 50));
    for _ in 0..rounds {
        let field = idle.iter_mut().chain([&mut baseline]).chain(&mut ours).chain(&mut peers);
        for contender in field {
            contender.sample(rig, row, row.sample_length(Duration::from_millis(millis)))?;
        }
    }

    check_baseline(row, rig, &baseline).context("the baseline's verdicts are wrong")?;
    for (server, contender) in servers.iter().zip(&ours) {
        check_limiter(row, server, contender).context("ratelimit's verdicts are wrong")?;
    }
    let driver = |lane| idle.iter().filter(|idle| idle.lane == lane).map(Contender::median).sum();
    let cost = |contender: &Contender| Cost::of(contender, driver(contender.lane));
    let (ratelimit, without) = (cost(&ours[0]), ours.get(1).map(cost));
    let speedup = cost(&baseline).nanos / ratelimit.nanos;
    let counters = servers[0].limiter.counters()?;
    Ok(Outcome {
        ratelimit,
        baseline: cost(&baseline),
        without,
        peers: peers.iter().map(cost).collect(),
        driver_nanos: driver(baseline.lane),
        passed_share: 1.0 - counters.dropped as f64 / counters.total() as f64,
        speedup,
        target: row.target,
        met: row.target.map(|target| match target {
            Target::Speedup(times) => speedup >= times,
            Target::AddedNanos(most) => without.is_some_and(|w| ratelimit.nanos - w.nanos <= most),
        }),
    })
}

fn check_baseline(row: &Row, rig: &Rig, baseline: &Contender) -> Result<()> {
    let counters = rig.baseline_counters()?;
    baseline.ledger.check_sum(counters)?;
    // Its buckets are not atomic, so two CPUs make it inexact.
    match row.traffic.cpus {
        1 => baseline.ledger.check_verdicts(counters, row.baseline_allowance()),
        _ => Ok(()),
    }
}

fn check_limiter(row: &Row, server: &Server, contender: &Contender) -> Result<()> {
    if row.traffic.senders != Senders::New {
        let refused = server.refused_as_new()?;
        ensure!(refused == 0, "{refused} packets of known sources were refused as new");
    }
    let counters = server.limiter.counters()?;
    contender.ledger.check_sum(counters)?;
    contender.ledger.check_verdicts(counters, row.allowance)
}

impl Cost {
    fn of(contender: &Contender, driver: f64) -> Self {
        let net = |gross: f64| (gross - driver).max(RESOLUTION_NANOS);
        let samples = || contender.samples().iter().copied();
        Self {
            nanos: net(contender.median()),
            min: net(samples().fold(f64::INFINITY, f64::min)),
            max: net(samples().fold(0.0, f64::max)),
        }
    }
}
