//! What it costs to watch a limiter.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use ratelimit_api::{
    control::{Client, Request},
    paths::Instance,
    report::{Overview, Selection},
};

use super::subject::Subject;
use crate::{
    fixtures::METRICS,
    options::Options,
    repeating::repeating,
    report::{Figures, median},
    rig::{Lane, Rig, Senders, Traffic},
    server::Server,
    usage,
};

/// Sooner, the daemon would answer from its last scan.
pub const BETWEEN_FRAMES: Duration = Duration::from_millis(500);

pub fn scrape(server: &Server) -> Result<String> {
    let page = server.host().get(METRICS, "/metrics")?;
    ensure!(page.body.contains("ratelimit_packets_total"), "the scrape has no counters: {page:?}");
    Ok(page.body)
}

/// What the full-screen `top` asks for each frame.
pub fn frame(server: &Server) -> Result<Overview> {
    let client = Client::new(&Instance::DEFAULT.parse().map_err(anyhow::Error::msg)?);
    server.host().run(|| client.ask(&Request::Overview(Selection::default())))
}

pub fn memory(figures: &mut Figures, state: &str, server: &Server) -> Result<()> {
    let mut add = |what: &str, memory, target| {
        figures.add(&format!("{state}: memory, {what}"), memory, "MB", target)
    };
    usage::forget_peak(&server.daemon)?;
    for _ in 0..2 {
        sleep(BETWEEN_FRAMES);
        frame(server)?;
    }
    add("watched", usage::resident_megabytes(server), None)?;
    add("peak while watched", usage::peak_megabytes(&server.daemon), None)?;
    sleep(Duration::from_secs(4));
    add("idle again", usage::resident_megabytes(server), Some(20.0))
}

pub fn slowdowns(
    figures: &mut Figures,
    state: &str,
    subject: &Subject,
    rig: &mut Rig,
    options: &Options,
) -> Result<()> {
    let rounds = options.effort(if subject.has_usual_table() { 5 } else { 3 }, 1);
    for (name, senders) in [("1 source", Senders::Known(1)), ("new sources", Senders::New)] {
        let slowdown = slowdown(rig, &subject.server, subject.traffic(senders), rounds);
        figures.add(&format!("{state}: slowdown, {name}"), slowdown, "%", Some(10.0))?;
    }
    Ok(())
}

/// By how many percent the program's own time for a packet grows while it is watched.
fn slowdown(rig: &mut Rig, server: &Server, traffic: Traffic, rounds: u32) -> Result<f64> {
    let watch = || {
        server.limiter.text("stats")?;
        server.limiter.text("top")?;
        frame(server)?;
        scrape(server)?;
        sleep(Duration::from_millis(200));
        Ok(())
    };
    let (idle, program) = (rig.idle(Lane::Frags)?, server.program()?);
    let mut time = |program| -> Result<f64> {
        rig.plug(program)?;
        let pace = rig.run(server.host(), traffic, 500_000)?.nanos_per_packet();
        Ok(rig.run(server.host(), traffic, (0.5e9 / pace) as u32)?.nanos_per_packet())
    };
    let (mut driver, mut alone, mut watched) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rounds {
        driver.push(time(&idle)?);
        alone.push(time(&program)?);
        watched.push(repeating(watch, || time(&program))?);
    }
    Ok((median(&watched) - median(&alone)) / (median(&alone) - median(&driver)) * 100.0)
}
