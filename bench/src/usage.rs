//! What a process uses, as `/proc` tells it.

use std::collections::HashMap;
use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::MapInfo;
use ratelimit_lab::Process;

use crate::server::Server;

pub fn resident_megabytes(server: &Server) -> Result<f64> {
    status_megabytes(&server.daemon, "VmRSS")
}

pub fn peak_megabytes(process: &Process) -> Result<f64> {
    status_megabytes(process, "VmHWM")
}

/// Makes the peak start again from the present size.
pub fn forget_peak(process: &Process) -> Result<()> {
    Ok(fs::write(format!("/proc/{}/clear_refs", process.id()), "5")?)
}

/// Of all its threads.
pub fn cpu_time(server: &Server) -> Result<Duration> {
    Ok(nix::time::clock_getcpuclockid(server.daemon.id())?.now()?.into())
}

/// The locked memory of every map that the program uses or the daemon holds.
pub fn kernel_mebibytes(server: &Server) -> Result<f64> {
    let mut descriptions = Vec::new();
    for id in server.program()?.info()?.map_ids()?.unwrap_or_default() {
        let map = MapInfo::from_id(id)?.fd()?;
        descriptions
            .push(fs::read_to_string(format!("/proc/self/fdinfo/{}", map.as_fd().as_raw_fd()))?);
    }
    // A client's connection may close meanwhile.
    let held = fs::read_dir(format!("/proc/{}/fdinfo", server.daemon.id()))?.flatten();
    descriptions.extend(held.flat_map(|entry| fs::read_to_string(entry.path())));

    let size = |text: &String| field(text, "map_id").zip(field(text, "memlock"));
    let by_map: HashMap<u64, u64> = descriptions.iter().filter_map(size).collect();
    Ok(by_map.values().sum::<u64>() as f64 / f64::from(1 << 20))
}

fn status_megabytes(process: &Process, name: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let kibibytes = field(&status, name).context("the process has ended")?;
    Ok(kibibytes as f64 * 1024.0 / 1e6)
}

/// The number in a line such as `name: 12 kB`.
fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}
