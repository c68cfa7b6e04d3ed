//! The time and memory that the daemon and its commands take.

mod background;
mod latency;
mod lifecycle;
mod subject;
mod watching;

use std::thread;
use std::time::Duration;

use anyhow::Result;
use ratelimit_lab::{Family, Host, Limiter};

use self::subject::{Scale, Subject, USUAL_TABLE};
use crate::fixtures::Policy;
use crate::options::Options;
use crate::report::{Figures, Report, milliseconds};
use crate::server::{Server, write_policy};
use crate::usage;

const METHOD: &str = "Commands are timed from outside, as the median of several runs, with stored \
    changes on disk. Small is 2 rules and no traffic. Large is 256 rules, 1,000 overrides, a deny \
    list of 1 million entries and a full table of 262,144 sources, and huge has ten times that \
    table. The flood is one CPU running the program flat out on ever new sources, 16,384 packets \
    to a system call. Watching is `stats`, `top`, a frame of the full-screen `top` and a scrape, \
    with 200 ms between rounds.";

const SCALES: [Scale; 3] = [
    Scale { name: "large IPv4", family: Family::V4, sources: USUAL_TABLE },
    Scale { name: "large IPv6", family: Family::V6, sources: USUAL_TABLE },
    Scale { name: "huge IPv4", family: Family::V4, sources: 10 * USUAL_TABLE },
];

pub fn run(options: &Options) -> Result<Report> {
    let mut figures = Figures::new(METHOD);
    if options.selects("idle daemon") {
        idle(&mut figures, options)?;
    }
    // No list may have more than five million entries.
    for (name, family, entries) in [
        ("load 1M IPv4 entries", Family::V4, 1_000_000),
        ("load 1M IPv6 entries", Family::V6, 1_000_000),
        ("load 5M IPv4 entries", Family::V4, 5_000_000),
        ("load 5M IPv6 entries", Family::V6, 5_000_000),
    ] {
        if options.selects(name) {
            load(&mut figures, name, family, entries)?;
        }
    }
    if options.selects("demo") {
        let limiter = Limiter::from_env(&Host::new()?)?;
        figures.add("demo", milliseconds(|| limiter.text("demo")), "ms", None)?;
    }
    if options.selects("small") {
        let mut subject = Subject::small()?;
        latency::measure(&mut figures, "small", &subject, options)?;
        lifecycle::measure(&mut figures, "small", &mut subject)?;
    }
    SCALES.iter().try_for_each(|scale| at_scale(&mut figures, scale, options))?;
    Ok(figures.0)
}

fn idle(figures: &mut Figures, options: &Options) -> Result<()> {
    let server = Server::start(&Policy::plain(1000))?;
    thread::sleep(Duration::from_millis(500));
    let (before, seconds) = (usage::cpu_time(&server)?, options.effort(10, 2));
    thread::sleep(Duration::from_secs(seconds.into()));
    let used = usage::cpu_time(&server).map(|now| ((now - before) / seconds).as_secs_f64() * 1e6);
    figures.add("idle daemon: CPU", used, "µs/s", None)?;
    figures.add("idle daemon: memory", usage::resident_megabytes(&server), "MB", Some(20.0))?;
    figures.add("idle daemon: kernel memory", usage::kernel_mebibytes(&server), "MiB", Some(96.0))
}

fn load(figures: &mut Figures, name: &str, family: Family, entries: usize) -> Result<()> {
    let subject = Subject::small()?;
    let server = &subject.server;
    write_policy(server.host(), &subject.policy.clone().denying(family, entries))?;
    let time = milliseconds(|| server.limiter.text("reload"));
    let mut add = |what: &str, value, unit, target: Option<f64>| {
        let target = target.filter(|_| entries <= 1_000_000);
        figures.add(&format!("{name}: {what}"), value, unit, target)
    };
    let loaded = time.is_ok();
    add("time", time, "ms", Some(2000.0))?;
    if loaded {
        add("peak memory", usage::peak_megabytes(&server.daemon), "MB", Some(200.0))?;
        add("memory afterwards", usage::resident_megabytes(server), "MB", None)?;
        add("kernel memory", usage::kernel_mebibytes(server), "MiB", None)?;
    }
    Ok(())
}

fn at_scale(figures: &mut Figures, scale: &Scale, options: &Options) -> Result<()> {
    let states = ["quiet", "watched", "flooded", "restarted"]
        .map(|state| Some(format!("{}, {state}", scale.name)).filter(|name| options.selects(name)));
    if states.iter().all(Option::is_none) {
        return Ok(());
    }
    let [quiet, watched, flooded, restarted] = states;
    let (mut subject, mut rig) = Subject::full(scale)?;
    if let Some(state) = quiet {
        latency::measure(figures, &state, &subject, options)?;
        watching::memory(figures, &state, &subject.server)?;
    }
    if let Some(state) = watched {
        watching::slowdowns(figures, &state, &subject, &mut rig, options)?;
    }
    if let Some(state) = flooded {
        let ((), rate) = background::flooding(&subject, &mut rig, || {
            latency::measure(figures, &state, &subject, options)?;
            latency::measure_taps(figures, &state, &subject, options)
        })?;
        figures.add(&format!("{state}: the flood"), Ok(rate / 1e6), "Mpps", None)?;
    }
    restarted.map_or(Ok(()), |state| lifecycle::measure(figures, &state, &mut subject))
}
