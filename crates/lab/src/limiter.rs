//! The `ratelimit` binary on a lab host, driven as an operator would.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{Host, Process, output_of};

#[derive(Clone, Debug)]
pub struct Limiter {
    binary: PathBuf,
    host: Host,
}

/// Packets by verdict, from `stats`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub passed: u64,
    pub dropped: u64,
    pub would_drop: u64,
}

impl Limiter {
    /// The file that the daemon reads when no other is named.
    pub const CONFIG: &str = "/etc/ratelimit/config.toml";

    pub fn new(binary: impl Into<PathBuf>, host: &Host) -> Self {
        Self { binary: binary.into(), host: host.clone() }
    }

    /// The binary that `cargo xtask` built for tests and benchmarks.
    #[cfg(feature = "testing")]
    pub fn from_env(host: &Host) -> Result<Self> {
        let binary = std::env::var_os("RATELIMIT_BIN")
            .context("RATELIMIT_BIN must name the binary: `cargo xtask` builds it and sets that")?;
        Ok(Self::new(std::path::absolute(binary)?, host))
    }

    /// `ratelimit ARGUMENTS`, split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.host.command(&self.binary);
        command.env_remove("RATELIMIT_INSTANCE").env_remove("NOTIFY_SOCKET");
        command.args(arguments.split_whitespace());
        command
    }

    /// Runs a command that must succeed, and returns what it prints.
    pub fn text(&self, arguments: &str) -> Result<String> {
        output_of(&mut self.command(arguments))
    }

    /// Runs a command with `--json`.
    pub fn json(&self, arguments: &str) -> Result<Value> {
        let text = output_of(self.command(arguments).arg("--json"))?;
        serde_json::from_str(&text).with_context(|| format!("`{arguments}` printed {text:?}"))
    }

    pub fn counters(&self) -> Result<Counters> {
        Counters::from_stats(&self.json("stats")?)
    }

    /// Starts `ratelimit run ARGUMENTS` and waits until `status` says that it filters.
    pub fn start(&self, arguments: &str) -> Result<Process> {
        let mut daemon = Process::spawn(self.command(&format!("run {arguments}")))?;
        let words = arguments.split_whitespace();
        let instance = words.skip_while(|word| *word != "--instance").take(2);
        let mut status = self.command("status");
        status.args(instance);
        daemon
            .wait_ready(|_| Ok(status.output()?.status.success()))
            .context("the limiter did not start")?;
        Ok(daemon)
    }
}

impl Counters {
    pub fn from_stats(stats: &Value) -> Result<Self> {
        let packets = |verdict: &str| {
            stats[verdict]["packets"].as_u64().with_context(|| format!("no {verdict} in {stats}"))
        };
        Ok(Self {
            passed: packets("passed")?,
            dropped: packets("dropped")?,
            would_drop: packets("would_drop")?,
        })
    }

    pub fn total(self) -> u64 {
        self.passed + self.dropped + self.would_drop
    }

    /// What was counted after `earlier` was read.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            passed: self.passed - earlier.passed,
            dropped: self.dropped - earlier.dropped,
            would_drop: self.would_drop - earlier.would_drop,
        }
    }
}
