//! Measures one row: every program takes its turn in every round, so that all meet the same noise.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ratelimit_lab::Program;
use serde::Serialize;

use super::contender::Contender;
use super::row::{Row, Target};
use crate::options::Options;
use crate::repeating::repeating;
use crate::rig::{Lane, Rig};
use crate::server::Server;

/// Below this a difference of two timings is noise, and a ratio to it would mean nothing.
const RESOLUTION_NANOS: f64 = 0.5;

#[derive(Serialize)]
pub struct Outcome {
    pub sources: u32,
    pub rate: u64,
    pub denials_per_second: Option<f64>,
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
    let rows: Vec<_> = [row].into_iter().chain(row.without.as_deref()).collect();
    let servers: Vec<_> =
        rows.iter().map(|row| Server::start(&row.policy)).collect::<Result<_>>()?;
    let host = servers[0].host();
    let egress = servers[0].program()?.egress()?;
    row.traffic.earlier_departures().try_for_each(|frame| egress.test_run(&frame?, 1).map(drop))?;

    let mut ours = Vec::new();
    for (server, row) in servers.iter().zip(&rows) {
        ours.push(Contender::new(rig, server.program()?, server.host(), row)?);
    }
    let mut enter = |program| Contender::new(rig, program, host, row);
    let peers =
        options.peers.iter().map(|peer| enter(Program::from_id(peer.program_id(row.rate)?)?));
    let mut peers: Vec<_> = peers.collect::<Result<_>>()?;
    let mut baseline = Contender::new(rig, rig.baseline()?, host, row)?;
    let mut idle = Vec::new();
    for lane in [Lane::Frags, Lane::Linear] {
        if ours.iter().chain(&peers).chain([&baseline]).any(|other| other.lane == lane) {
            idle.push(Contender::new(rig, rig.idle(lane)?, host, row)?);
        }
    }
    for contender in peers.iter_mut().chain([&mut baseline]).chain(&mut ours) {
        contender.introduce(rig)?;
    }

    if row.denials != 0 {
        rig.slice = Rig::SHORT_SLICE;
    }
    let (rounds, millis) = options.effort((7, 100), (3, 50));
    let denials_per_second = while_denying(&servers[0], row.denials, || {
        for _ in 0..rounds {
            let field = idle.iter_mut().chain([&mut baseline]).chain(&mut ours).chain(&mut peers);
            for contender in field {
                contender.sample(rig, row.sample_length(Duration::from_millis(millis)))?;
            }
        }
        Ok(())
    })?;

    check_baseline(row, rig, &baseline).context("the baseline's verdicts are wrong")?;
    for (server, contender) in servers.iter().zip(&ours) {
        check_limiter(row, server, contender).context("ratelimit's verdicts are wrong")?;
    }
    let driver = |lane| idle.iter().filter(|idle| idle.lane == lane).map(Contender::median).sum();
    let cost = |contender: &Contender| Cost::of(contender, driver(contender.lane));
    let (ratelimit, without) = (cost(&ours[0]), ours.get(1).map(cost));
    let speedup = cost(&baseline).nanos / ratelimit.nanos;
    let counters = servers[0].limiter.counters()?;
    let fastest_peer = peers.iter().map(|peer| cost(peer).nanos).reduce(f64::min);
    Ok(Outcome {
        sources: row.traffic.pool(),
        rate: row.rate,
        denials_per_second,
        ratelimit,
        baseline: cost(&baseline),
        without,
        peers: peers.iter().map(cost).collect(),
        driver_nanos: driver(baseline.lane),
        passed_share: 1.0 - counters.dropped as f64 / counters.total() as f64,
        speedup,
        target: row.target,
        met: row.target.map(|target| match target {
            Target::Speedup(times) => {
                fastest_peer.map_or(speedup, |nanos| nanos / ratelimit.nanos) >= times
            }
            Target::AddedNanos(most) => without.is_some_and(|w| ratelimit.nanos - w.nanos <= most),
        }),
    })
}

/// Runs `work` beside up to `rate` commands a second, and returns how many there were.
fn while_denying(
    server: &Server,
    rate: u32,
    work: impl FnOnce() -> Result<()>,
) -> Result<Option<f64>> {
    if rate == 0 {
        return work().map(|()| None);
    }
    let (mut done, start) = (0u32, Instant::now());
    let deny = || {
        thread::sleep((Duration::from_secs(done.into()) / rate).saturating_sub(start.elapsed()));
        done += 1;
        // In the multicast ranges, each in a /24 or /48 of its own.
        let [.., high, low] = done.to_be_bytes();
        let source = if low % 2 == 0 {
            format!("225.{high}.{low}.1")
        } else {
            format!("ff0e:0:{done:x}::/64")
        };
        server.limiter.text(&format!("deny {source} --for 2s")).map(drop)
    };
    repeating(deny, work)?;
    Ok(Some(f64::from(done) / start.elapsed().as_secs_f64()))
}

fn check_baseline(row: &Row, rig: &Rig, baseline: &Contender) -> Result<()> {
    let counters = rig.baseline_counters()?;
    baseline.ledger.check_sum(counters)?;
    // Its buckets are not atomic, so two CPUs make it inexact.
    match row.traffic.cpus {
        1 => baseline.ledger.check_verdicts(counters, row.baseline_allowance),
        _ => Ok(()),
    }
}

fn check_limiter(row: &Row, server: &Server, contender: &Contender) -> Result<()> {
    if !row.traffic.has_new_sources() {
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
