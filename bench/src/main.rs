//! The benchmark. Progress goes to stderr and results to stdout.

mod commands;
mod dns;
mod fixtures;
mod fleet;
mod options;
mod packets;
mod repeating;
mod replay;
mod report;
mod sending;
mod server;
mod usage;

use std::fs;
use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use ratelimit_bench::{cpu, rig};
use serde_json::{Value, json};

use crate::options::{Options, Part};

fn main() -> Result<()> {
    let options = Options::parse();
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    let machine = report::machine()?;
    let peers: Vec<_> = options.peers.iter().map(|peer| &peer.name).collect();
    let mut json = json!({ "machine": machine, "quick": options.quick, "peers": peers });
    let (mut rows, mut failures) = (0, 0);
    if !options.json {
        writeln!(stdout(), "{machine}")?;
    }
    for part in parts {
        let (name, report) = match part {
            Part::Packets => ("packets", packets::run(&options)?),
            Part::Sending => ("sending", sending::run(&options)?),
            Part::Commands => ("commands", commands::run(&options)?),
            Part::Replay => ("replay", replay::run(&options)?),
            Part::Dns => ("dns", dns::run(&options)?),
            Part::Fleet => ("fleet", fleet::run(&options)?),
        };
        if report.is_empty() {
            continue;
        }
        if !options.json {
            writeln!(stdout(), "\n{report}")?;
        }
        if let (Some(folder), Some(chart)) = (&options.charts, &report.chart) {
            fs::create_dir_all(folder)?;
            chart.draw(&folder.join(name).with_extension("svg"))?;
        }
        rows += report.json.len();
        failures += report.failures.len();
        json[name] = Value::Array(report.json);
    }
    if options.json {
        writeln!(stdout(), "{json:#}")?;
    }
    ensure!(rows > 0, "no row's name holds what --only gives");
    ensure!(failures == 0, "{failures} rows could not be measured, or had wrong verdicts");
    Ok(())
}
