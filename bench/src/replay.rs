//! The speed and memory of `replay` and `suggest`, on a capture and on one ten times as long.

use std::net::IpAddr;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratelimit_lab::{Counters, Host, Limiter, Packet, Process, Sources, write_capture};
use serde::Serialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::commands::usage;
use crate::options::Options;
use crate::report::{Report, met_or_missed};

const METHOD: &str = "The whole command is timed from outside, with loading the program and finding \
    the host, on a pcap file in the page cache. The capture holds 100,000 DNS questions a second \
    and no answers, and the limit is 5/s. Memory is the process's peak, without the kernel's maps.";

const CAPTURED_RATE: u32 = 100_000;
/// Packets a second, for `replay`.
const TARGET: f64 = 500_000.0;
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Serialize)]
struct Row {
    packets_per_second: f64,
    peak_megabytes: f64,
    met: Option<bool>,
}

pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::new(METHOD, ["What", "Packets a second", "Peak memory", "Target"]);
    let (limiter, folder) = (Limiter::from_env(&Host::new()?)?, TempDir::new_in("/var/tmp")?);
    let (small, path) = (options.effort(1_000_000, 300_000), folder.path().join("bench.pcap"));
    for (traffic, sources) in
        [("10,000 sources", Sources::Cycle(10_000)), ("every source new", Sources::RANDOM)]
    {
        for packets in [small, 10 * small] {
            let mut written = false;
            for command in ["replay", "suggest"] {
                let name = format!("{command}, {traffic}, {packets} packets");
                if !options.selects(&name) {
                    continue;
                }
                if !std::mem::replace(&mut written, true) {
                    write(&path, sources, packets)?;
                }
                report.add(&name, measure(&limiter, command, &path, packets), Row::cells)?;
            }
        }
    }
    Ok(report)
}

fn write(path: &Path, sources: Sources, packets: u32) -> Result<()> {
    let (first, host) = (IpAddr::from([10, 0, 0, 0]), IpAddr::from([198, 18, 0, 1]));
    let frames = (0..packets).map(|n| {
        let packet = Packet::udp(sources.nth(first, n.into()), host).ports(40000, 53).size(60);
        (Duration::from_secs(n.into()) / CAPTURED_RATE, packet.frame().expect("both are IPv4"))
    });
    write_capture(path, frames)
}

fn measure(limiter: &Limiter, command: &str, path: &Path, packets: u32) -> Result<Row> {
    let replay = command == "replay";
    let mut command = limiter.command(if replay { "replay --rate 5" } else { command });
    command.arg(path).arg("--json");
    let (start, mut process, mut peak_megabytes) = (Instant::now(), Process::spawn(command)?, 0.0);
    // What `wait` tells of the peak includes this process's own size at the fork.
    while let Ok(peak) = usage::peak_megabytes(&process) {
        ensure!(start.elapsed() < PATIENCE, "it took too long");
        peak_megabytes = peak;
        thread::sleep(Duration::from_millis(2));
    }
    let packets_per_second = f64::from(packets) / start.elapsed().as_secs_f64();

    ensure!(process.wait()?.success(), "{}", process.output()?);
    let output: Value = serde_json::from_str(&process.output()?)?;
    ensure!(output["capture"]["received"] == packets, "it left packets out");
    if replay {
        let counters = Counters::from_stats(&output)?;
        ensure!(
            counters.total() == u64::from(packets) && counters.dropped > 0,
            "wrong: {counters:?}"
        );
    }
    let met = replay.then_some(packets_per_second >= TARGET);
    Ok(Row { packets_per_second, peak_megabytes, met })
}

impl Row {
    fn cells(&self) -> Vec<String> {
        let target = self.met.map(|met| format!("{TARGET}: {}", met_or_missed(met)));
        vec![
            format!("{:.0}", self.packets_per_second),
            format!("{:.0} MB", self.peak_megabytes),
            target.unwrap_or_default(),
        ]
    }
}
