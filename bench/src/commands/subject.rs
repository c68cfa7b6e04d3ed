//! The daemon whose commands are timed.

use anyhow::{Result, ensure};
use ratelimit_lab::{Family, Limiter, Wire, WireOptions, output_of};
use tempfile::TempDir;

use crate::fixtures::Policy;
use crate::rig::{Rig, Senders, Traffic};
use crate::server::Server;

/// The default of `max_sources`.
pub const USUAL_TABLE: u32 = 262_144;

/// The large policy and a full table.
pub struct Scale {
    pub name: &'static str,
    pub family: Family,
    pub sources: u32,
}

pub struct Subject {
    pub server: Server,
    /// Without `max_sources`.
    pub policy: Policy,
    pub family: Family,
    pub max_sources: u32,
    /// The stored changes go here, to a real disk.
    _state: TempDir,
}

impl Subject {
    pub fn small() -> Result<Self> {
        Self::start(Policy::rules(1, 10), Family::V4, USUAL_TABLE)
    }

    /// With the rig that filled its table.
    pub fn full(&Scale { family, sources, .. }: &Scale) -> Result<(Self, Rig)> {
        let subject = Self::start(Policy::large(family, 10), family, sources)?;
        let (server, mut rig) = (&subject.server, Rig::load(1)?);
        rig.plug(&server.program()?)?;

        // Within the budget for new sources, filling would take minutes.
        let config = server.host().read(Limiter::CONFIG)?;
        let reload = |config: &str| {
            server.host().write(Limiter::CONFIG, config)?;
            server.limiter.text("reload")
        };
        reload(&format!("new_sources = 'unlimited'\n{config}"))?;
        // Some of them are denied.
        rig.run(server.host(), subject.traffic(Senders::New), sources / 8 * 9)?;
        reload(&config)?;
        let table = &server.limiter.json("status")?["table"];
        ensure!(table["sources"] == sources, "the table is not full: {table}");
        Ok((subject, rig))
    }

    fn start(policy: Policy, family: Family, max_sources: u32) -> Result<Self> {
        let (wire, state) = (Wire::new(WireOptions::default())?, TempDir::new_in("/var/tmp")?);
        let mut mount = wire.server().command("mount");
        output_of(mount.args(["--no-mtab", "--bind"]).arg(state.path()).arg("/var/lib/ratelimit"))?;
        let policy = policy.with_metrics();
        let server = Server::start_on(wire, &policy.clone().with("max_sources", max_sources))?;
        Ok(Self { server, policy, family, max_sources, _state: state })
    }

    pub fn traffic(&self, senders: Senders) -> Traffic {
        Traffic { family: self.family, ..Traffic::of(senders) }
    }

    /// The targets for what reads the whole table are set for the usual one.
    pub fn has_usual_table(&self) -> bool {
        self.max_sources == USUAL_TABLE
    }
}
