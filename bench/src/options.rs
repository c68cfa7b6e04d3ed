//! The command line.

use std::path::PathBuf;

use anyhow::{Context, Result};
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
    /// Also time this loaded XDP program, with whatever limit it has
    #[arg(long = "peer", value_name = "NAME=PROGRAM_ID", value_parser = Peer::parse)]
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
    pub program_id: u32,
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
        let (name, id) = text.rsplit_once('=').context("write NAME=PROGRAM_ID")?;
        let program_id = id.parse().context("`bpftool prog` lists the ids")?;
        Ok(Self { name: name.to_owned(), program_id })
    }
}
