//! The time and memory that the daemon and its commands take.

pub mod figures;
mod latency;
pub mod usage;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratelimit_lab::{Family, Wire, WireOptions, output_of};
use tempfile::TempDir;

use self::figures::{Figures, milliseconds};
use crate::cpu;
use crate::fixtures::Policy;
use crate::options::Options;
use crate::report::{Report, median};
use crate::rig::{Lane, Rig, Senders, Traffic};
use crate::server::{Server, write_policy};

const METHOD: &str = "Commands are timed from outside, as the median of several runs, with stored \
    changes on disk. Small is 2 rules and no traffic. Large is 256 rules, 1,000 overrides, a deny \
    list of 1 million entries and 262,144 known sources. The flood is one CPU running the program \
    flat out on ever new sources. Watching is `stats`, `top`, a frame of the full-screen `top` and \
    a scrape, with 200 ms between rounds.";

/// The default of `max_sources`.
const FULL_TABLE: u32 = 262_144;
/// Background work ends then, whatever became of the measurement.
const BACKGROUND_LIMIT: Duration = Duration::from_secs(300);

pub fn run(options: &Options) -> Result<Report> {
    let mut figures = Figures::new(METHOD);
    if options.selects("idle daemon") {
        idle(&mut figures, options)?;
    }
    for (name, family, entries) in [
        ("load 1M IPv4 entries", Family::V4, 1_000_000),
        ("load 1M IPv6 entries", Family::V6, 1_000_000),
        ("load 5M IPv4 entries", Family::V4, 5_000_000),
    ] {
        if options.selects(name) {
            load(&mut figures, name, family, entries)?;
        }
    }
    if options.selects("small") {
        let (server, _state) = start(&Policy::rules(1, 10).with_metrics())?;
        latency::measure(&mut figures, "small", &server, options)?;
    }
    large(&mut figures, options)?;
    Ok(figures.0)
}

/// A server whose stored changes go to a real disk, and that folder.
fn start(policy: &Policy) -> Result<(Server, TempDir)> {
    let (wire, state) = (Wire::new(WireOptions::default())?, TempDir::new_in("/var/tmp")?);
    let mut mount = wire.server().command("mount");
    output_of(mount.args(["--no-mtab", "--bind"]).arg(state.path()).arg("/var/lib/ratelimit"))?;
    Ok((Server::start_on(wire, policy)?, state))
}

fn idle(figures: &mut Figures, options: &Options) -> Result<()> {
    let server = Server::start(&Policy::plain(1000))?;
    thread::sleep(Duration::from_millis(500));
    let (before, seconds) = (usage::cpu_time(&server)?, options.effort(10, 2));
    thread::sleep(Duration::from_secs(seconds.into()));
    let used = usage::cpu_time(&server).map(|now| ((now - before) / seconds).as_secs_f64() * 1e6);
    figures.add("idle daemon: CPU", used, "µs/s", None)?;
    figures.add("idle daemon: memory", usage::resident_megabytes(&server), "MB", Some(20.0))?;
    figures.add("idle daemon: kernel memory", usage::kernel_mebibytes(&server), "MiB", Some(64.0))
}

fn load(figures: &mut Figures, name: &str, family: Family, entries: usize) -> Result<()> {
    let (server, _state) = start(&Policy::plain(1000))?;
    write_policy(server.host(), &Policy::plain(1000).denying(family, entries))?;
    let time = milliseconds(|| server.limiter.text("reload"));
    let mut add = |what: &str, value, unit, target: Option<f64>| {
        figures.add(
            &format!("{name}: {what}"),
            value,
            unit,
            target.filter(|_| entries <= 1_000_000),
        )
    };
    let loaded = time.is_ok();
    add("time", time, "ms", Some(2000.0))?;
    if loaded {
        add("peak memory", usage::peak_megabytes(&server.daemon), "MB", Some(200.0))?;
        add("memory afterwards", usage::resident_megabytes(&server), "MB", None)?;
        add("kernel memory", usage::kernel_mebibytes(&server), "MiB", None)?;
    }
    Ok(())
}

fn large(figures: &mut Figures, options: &Options) -> Result<()> {
    let names = ["large", "large, flooded", "large, watched"];
    if !names.iter().any(|name| options.selects(name)) {
        return Ok(());
    }
    let [quiet, flooded, watched] = names;
    let (server, _state) = start(&Policy::large(Family::V4, 10).with_metrics())?;
    let mut rig = Rig::load(1)?;
    rig.plug(&server.program()?)?;
    rig.introduce(server.host(), Traffic::of(Senders::Known(FULL_TABLE)))?;

    if options.selects(quiet) {
        latency::measure(figures, quiet, &server, options)?;
        memory_when_watched(figures, quiet, &server)?;
    }
    if options.selects(watched) {
        for (name, senders) in [("1 source", Senders::Known(1)), ("new sources", Senders::New)] {
            let slowdown = slowdown(&mut rig, &server, Traffic::of(senders), options);
            figures.add(&format!("{watched}: slowdown, {name}"), slowdown, "%", Some(10.0))?;
        }
    }
    if options.selects(flooded) {
        let flood = || rig.run(server.host(), Traffic::of(Senders::New), 3_000_000).map(drop);
        while_repeating(flood, || latency::measure(figures, flooded, &server, options))?;
    }
    Ok(())
}

fn memory_when_watched(figures: &mut Figures, state: &str, server: &Server) -> Result<()> {
    latency::frame(server)?;
    figures.add(
        &format!("{state}: memory, watched"),
        usage::resident_megabytes(server),
        "MB",
        None,
    )?;
    thread::sleep(Duration::from_secs(4));
    let memory = usage::resident_megabytes(server);
    figures.add(&format!("{state}: memory, idle again"), memory, "MB", Some(20.0))
}

/// By how many percent the program's own time for a packet grows while it is watched.
fn slowdown(rig: &mut Rig, server: &Server, traffic: Traffic, options: &Options) -> Result<f64> {
    let watch = || {
        server.limiter.text("stats")?;
        server.limiter.text("top")?;
        latency::frame(server)?;
        latency::scrape(server)?;
        thread::sleep(Duration::from_millis(200));
        Ok(())
    };
    let (idle, program) = (rig.idle(Lane::Frags)?, server.program()?);
    let mut time = |program| -> Result<f64> {
        rig.plug(program)?;
        let pace = rig.run(server.host(), traffic, 500_000)?.nanos_per_packet();
        Ok(rig.run(server.host(), traffic, (0.5e9 / pace) as u32)?.nanos_per_packet())
    };
    let (mut driver, mut alone, mut watched) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..options.effort(7, 1) {
        driver.push(time(&idle)?);
        alone.push(time(&program)?);
        watched.push(while_repeating(watch, || time(&program))?);
    }
    Ok((median(&watched) - median(&alone)) / (median(&alone) - median(&driver)) * 100.0)
}

/// Runs `work` while another thread does `step` again and again.
fn while_repeating<T>(
    mut step: impl FnMut() -> Result<()> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (done, start) = (AtomicBool::new(false), Instant::now());
    thread::scope(|scope| {
        let background = scope.spawn(|| {
            while !done.load(Relaxed) {
                ensure!(start.elapsed() < BACKGROUND_LIMIT, "the measurement took too long");
                step()?;
            }
            Ok(())
        });
        let result = work();
        done.store(true, Relaxed);
        cpu::join(background).and(result)
    })
}
