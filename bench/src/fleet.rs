//! How soon a fleet's hosts enforce what one of them decided.

use std::net::{IpAddr, Ipv4Addr};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratelimit_lab::{Family, Limiter, Packet, Program, Redis, Verdict, Wire, WireOptions};

use crate::options::Options;
use crate::report::{Figures, Report, median, milliseconds};
use crate::server::Server;
use crate::usage;

const METHOD: &str = "Every daemon and redis-server has its own network namespace, and all share \
    this machine's CPUs. A time ends when the last host's XDP program gives the new verdict, tried \
    every millisecond. A ban's time starts with the packets that earn it, a command's and a new \
    host's with the start of the process. Medians, unless they say slowest.";

const HOSTS: usize = 20;
const ENTRIES: u32 = 100_000;
const SOURCES_PER_COMMAND: usize = 20_000;
const BANNING_PORT: u16 = 53;
const OPEN_PORT: u16 = 9;
const PATIENCE: Duration = Duration::from_secs(60);

pub fn run(options: &Options) -> Result<Report> {
    let mut figures = Figures::new(METHOD);
    if options.selects("20 hosts") {
        spread(&mut figures, options)?;
    }
    if options.selects("100,000 entries") {
        take_in(&mut figures, options)?;
    }
    Ok(figures.0)
}

fn spread(figures: &mut Figures, options: &Options) -> Result<()> {
    let mut redis = start_redis()?;
    let hosts = (0..HOSTS).map(|_| start(&mut redis)).collect::<Result<Vec<_>>>()?;
    let programs = hosts.iter().map(Server::program).collect::<Result<Vec<_>>>()?;
    let (mut bans, mut denies) = (Vec::new(), Vec::new());
    for round in 0..options.effort(HOSTS, 3) {
        let (banned, denied) = (source(2 * round as u32), source(2 * round as u32 + 1));
        wait_for(&programs, banned, Verdict::Pass)?;
        wait_for(&programs, denied, Verdict::Pass)?;
        thread::sleep(Duration::from_millis(200));
        bans.push(milliseconds(|| {
            let offence = frame(banned, BANNING_PORT)?;
            (0..10).try_for_each(|_| programs[round].test_run(&offence, 1).map(drop))?;
            wait_for(&programs, banned, Verdict::Drop)
        })?);
        thread::sleep(Duration::from_millis(200));
        denies.push(milliseconds(|| {
            hosts[round].limiter.text(&format!("deny {denied} --fleet"))?;
            wait_for(&programs, denied, Verdict::Drop)
        })?);
    }
    for (what, times) in [("a ban", bans), ("deny --fleet", denies)] {
        let slowest = times.iter().copied().fold(0.0, f64::max);
        figures.add(&format!("20 hosts: {what}"), Ok(median(&times)), "ms", None)?;
        figures.add(&format!("20 hosts: {what}, slowest"), Ok(slowest), "ms", Some(1000.0))?;
    }
    Ok(())
}

fn take_in(figures: &mut Figures, options: &Options) -> Result<()> {
    let mut redis = start_redis()?;
    let first = start(&mut redis)?;
    let sources: Vec<_> = (0..ENTRIES).map(|n| source(n).to_string()).collect();
    for sources in sources.chunks(SOURCES_PER_COMMAND) {
        first.limiter.text(&format!("deny {} --fleet", sources.join(" ")))?;
    }
    let mut join = || {
        let (wire, begin) = (prepare(&mut redis)?, Instant::now());
        let host = Server::start_as_configured(wire)?;
        wait_for(&[host.program()?], source(ENTRIES - 1), Verdict::Drop)?;
        let time = begin.elapsed().as_secs_f64() * 1e3;
        let listed = host.limiter.json("list")?["entries"].as_array().map(Vec::len);
        ensure!(listed == Some(ENTRIES as usize), "the new host has {listed:?} entries");
        Ok((time, host))
    };
    let rounds = 0..options.effort(5, 1);
    figures.add_time("100,000 entries: a new host", rounds.clone().map(|_| Ok(join()?.0)), None)?;

    let (_, second) = join()?;
    let programs = [first.program()?, second.program()?];
    let change = |round| {
        thread::sleep(Duration::from_millis(500));
        milliseconds(|| {
            first.limiter.text(&format!("unset {} --fleet", source(round)))?;
            wait_for(&programs, source(round), Verdict::Pass)
        })
    };
    figures.add_time(
        "100,000 entries: unset --fleet on 2 hosts",
        rounds.map(change),
        Some(1000.0),
    )?;
    thread::sleep(Duration::from_secs(2));
    figures.add("100,000 entries: memory", usage::resident_megabytes(&second), "MB", None)
}

fn start_redis() -> Result<Redis> {
    let mut redis = Redis::new()?;
    redis.start("")?;
    Ok(redis)
}

/// A configured host with a wire to the server.
fn prepare(redis: &mut Redis) -> Result<Wire> {
    let wire = Wire::new(WireOptions::default())?;
    let (_, server) = redis.connect(wire.server())?;
    let config = format!(
        "fleet.url = 'redis://{server}'
        [[rule]]
        name = 'dns'
        protocol = 'udp'
        ports = [{BANNING_PORT}]
        rate = '1/hour'
        ban = {{ after = 5, within = '1m', for = '1h', fleet = true }}"
    );
    wire.server().write(Limiter::CONFIG, config)?;
    Ok(wire)
}

fn start(redis: &mut Redis) -> Result<Server> {
    Server::start_as_configured(prepare(redis)?)
}

/// Scattered over 10.0.0.0/8.
fn source(number: u32) -> IpAddr {
    Ipv4Addr::from(10 << 24 | (number * 157)).into()
}

fn frame(source: IpAddr, port: u16) -> Result<Vec<u8>> {
    let server = ratelimit_lab::Addresses::new(Family::V4, 0).server;
    Packet::udp(source, server).ports(4000, port).frame()
}

fn wait_for(programs: &[Program], source: IpAddr, verdict: Verdict) -> Result<()> {
    let (frame, start) = (frame(source, OPEN_PORT)?, Instant::now());
    for program in programs {
        while program.test_run(&frame, 1)? != verdict {
            ensure!(start.elapsed() < PATIENCE, "a host never came to {verdict:?} for {source}");
            thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}
