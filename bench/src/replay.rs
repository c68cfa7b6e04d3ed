//! The speed and memory of `replay` and `suggest`, on captures of a usual length, of ten times
//! that, and on one so short that it shows the time to start.

use std::fs::File;
use std::net::IpAddr;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratelimit_lab::{
    Addresses, Counters, Family, Host, Limiter, Packet, Process, Sources, write_capture,
};
use serde::Serialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::options::Options;
use crate::report::{Report, met_or_missed};
use crate::usage;

const METHOD: &str = "The whole command is timed from outside, with loading the program and finding \
    the host, on a pcap file in the page cache. The capture holds 100,000 DNS questions a second \
    and no answers, and the limit is 5/s. Memory is the process's peak, without the kernel's maps.";

const CAPTURED_RATE: u32 = 100_000;
/// Packets a second, for `replay`.
const TARGET: f64 = 500_000.0;
const SHORT: u32 = 1000;
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Serialize)]
struct Row {
    seconds: f64,
    packets_per_second: f64,
    peak_megabytes: f64,
    met: Option<bool>,
}

#[derive(Clone, Copy)]
struct Capture {
    name: &'static str,
    family: Family,
    sources: Sources,
    /// Of each IP packet.
    size: usize,
}

const CAPTURES: [Capture; 5] = {
    let (few, new) = (Sources::Cycle(10_000), Sources::RANDOM);
    [
        Capture { name: "10,000 IPv4 sources", family: Family::V4, sources: few, size: 60 },
        Capture { name: "every IPv4 source new", family: Family::V4, sources: new, size: 60 },
        Capture { name: "10,000 IPv6 sources", family: Family::V6, sources: few, size: 80 },
        Capture { name: "every IPv6 source new", family: Family::V6, sources: new, size: 80 },
        Capture {
            name: "300,000 IPv6 sources, long packets",
            family: Family::V6,
            sources: Sources::Cycle(300_000),
            size: 1400,
        },
    ]
};

pub fn run(options: &Options) -> Result<Report> {
    let columns = ["What", "Seconds", "Packets a second", "Peak memory", "Target"];
    let mut report = Report::new(METHOD, columns);
    let (limiter, folder) = (Limiter::from_env(&Host::new()?)?, TempDir::new_in("/var/tmp")?);
    let (usual, path) = (options.effort(1_000_000, 300_000), folder.path().join("bench.pcap"));
    let [first, every_ipv4, _, every_ipv6, _] = CAPTURES;
    let long = [first, every_ipv4, every_ipv6].map(|capture| (capture, 10 * usual));
    let short = (Capture { name: "1 IPv4 source", sources: Sources::One, ..first }, SHORT);
    for (capture, packets) in [short].into_iter().chain(CAPTURES.map(|it| (it, usual))).chain(long)
    {
        let mut rows = ["replay", "suggest"]
            .map(|command| (command, format!("{command}, {}, {packets} packets", capture.name)))
            .to_vec();
        rows.retain(|(_, name)| options.selects(name));
        if !rows.is_empty() {
            capture.write(&path, packets)?;
        }
        for (command, name) in rows {
            report.add(&name, measure(&limiter, command, &path, packets), Row::cells)?;
        }
    }
    Ok(report)
}

impl Capture {
    fn write(self, path: &Path, packets: u32) -> Result<()> {
        let host = Addresses::new(self.family, 0).server;
        let first = match self.family {
            Family::V4 => IpAddr::from([10, 0, 0, 0]),
            Family::V6 => IpAddr::from([0x3fff, 0, 0, 0, 0, 0, 0, 1]),
        };
        let frames = (0..packets).map(|n| {
            let packet = Packet::udp(self.sources.nth(first, n.into()), host).ports(40000, 53);
            let frame = packet.size(self.size).frame().expect("both are of one family");
            (Duration::from_secs(n.into()) / CAPTURED_RATE, frame)
        });
        write_capture(path, frames)?;
        // Or writing it out would compete with the measurement.
        Ok(File::open(path)?.sync_all()?)
    }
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
    let seconds = start.elapsed().as_secs_f64();
    let packets_per_second = f64::from(packets) / seconds;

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
    let met = (replay && packets > SHORT).then_some(packets_per_second >= TARGET);
    Ok(Row { seconds, packets_per_second, peak_megabytes, met })
}

impl Row {
    fn cells(&self) -> Vec<String> {
        let target = self.met.map(|met| format!("{TARGET}: {}", met_or_missed(met)));
        vec![
            format!("{:.2}", self.seconds),
            format!("{:.0}", self.packets_per_second),
            format!("{:.0} MB", self.peak_megabytes),
            target.unwrap_or_default(),
        ]
    }
}
