//! The command line.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

/// Measures the binary that RATELIMIT_BIN names, in private network namespaces. Needs root.
/// A missed target is reported; a wrong verdict is a failure.
#[derive(Parser)]
#[command(name = "cargo xtask bench")]
pub struct Options {
    /// What to measure [default: everything]
    pub parts: Vec<Part>,
    /// Only rows whose name holds this text; repeat it for more rows
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Fewer and shorter rounds, for tuning
    #[arg(long)]
    pub quick: bool,
    /// Draws the rows' source counts, rates and ports
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Also time another XDP program: a loaded one, or the one whose id COMMAND prints. That is run
    /// for each row, with the row's limit in packets a second as its argument
    #[arg(long = "peer", value_name = "NAME=PROGRAM_ID|COMMAND", value_parser = Peer::parse)]
    pub peers: Vec<Peer>,
    /// Print JSON instead of Markdown
    #[arg(long)]
    pub json: bool,
    /// Write packets.svg and dns.svg into this folder
    #[arg(long, value_name = "FOLDER")]
    pub charts: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Part {
    /// Nanoseconds a packet, beside a baseline limiter
    Packets,
    /// What the TC program adds to a sent packet, and to bulk TCP
    Sending,
    /// Time and memory of the daemon and its commands
    Commands,
    /// Speed and memory of `replay` and `suggest`
    Replay,
    /// A DNS server under floods, beside nftables and iptables
    Dns,
    /// How soon a fleet's hosts enforce a ban, and a new host all entries
    Fleet,
}

#[derive(Clone)]
pub struct Peer {
    pub name: String,
    id_or_command: String,
}

impl Options {
    pub fn selects(&self, row: &str) -> bool {
        let row = row.to_lowercase();
        self.only.is_empty() || self.only.iter().any(|text| row.contains(&text.to_lowercase()))
    }

    /// `full`, or `quick` with `--quick`.
    pub fn effort<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}

impl Peer {
    fn parse(text: &str) -> Result<Self> {
        let (name, rest) = text.split_once('=').context("write NAME=PROGRAM_ID or NAME=COMMAND")?;
        Ok(Self { name: name.to_owned(), id_or_command: rest.to_owned() })
    }

    pub fn program_id(&self, rate: u64) -> Result<u32> {
        if let Ok(id) = self.id_or_command.parse() {
            return Ok(id);
        }
        let command = &self.id_or_command;
        let output = Command::new(command).arg(rate.to_string()).output();
        let output = output.with_context(|| format!("cannot run {command}"))?;
        ensure!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        let id = String::from_utf8_lossy(&output.stdout).trim().parse();
        id.with_context(|| format!("{command} printed no program id"))
    }
}
