//! The real daemon on a lab host.

use std::path::Path;

use anyhow::{Context, Result};
use ratelimit_lab::{Host, Limiter, Process, Program, Wire, WireOptions};

use crate::fixtures::{DENY_FILE, Policy};

pub struct Server {
    pub wire: Wire,
    pub limiter: Limiter,
    pub daemon: Process,
}

impl Server {
    pub fn start(policy: &Policy) -> Result<Self> {
        Self::start_on(Wire::new(WireOptions::default())?, policy)
    }

    pub fn start_on(wire: Wire, policy: &Policy) -> Result<Self> {
        write_policy(wire.server(), policy)?;
        Self::start_as_configured(wire)
    }

    pub fn start_as_configured(wire: Wire) -> Result<Self> {
        let limiter = Limiter::from_env(wire.server())?;
        let daemon = limiter.start(wire.interface())?;
        Ok(Self { wire, limiter, daemon })
    }

    pub fn host(&self) -> &Host {
        self.wire.server()
    }

    pub fn program(&self) -> Result<Program> {
        Program::attached(self.host(), self.wire.interface())?.context("no program is attached")
    }

    /// Packets dropped because their source was over the budget for new ones.
    pub fn refused_as_new(&self) -> Result<u64> {
        let stats = self.limiter.json("stats")?;
        let reasons = stats["reasons"].as_object().context("`stats` gives no reasons")?;
        let Some(refused) = reasons.get("new_source") else { return Ok(0) };
        refused["packets"].as_u64().with_context(|| format!("no packet count in {refused}"))
    }
}

pub fn write_policy(host: &Host, policy: &Policy) -> Result<()> {
    if let Some(list) = policy.list {
        host.write(Path::new(Limiter::CONFIG).with_file_name(DENY_FILE), list.text())?;
    }
    if let Some((name, text)) = policy.file {
        host.write(Path::new(Limiter::CONFIG).with_file_name(name), text)?;
    }
    host.write(Limiter::CONFIG, &policy.config)
}
