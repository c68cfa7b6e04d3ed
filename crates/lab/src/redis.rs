//! A Redis server on a lab host of its own, for fleets.

use std::net::IpAddr;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use crate::{Family, Host, Process, Wire, WireOptions, output_of};

#[derive(Debug)]
pub struct Redis {
    pub host: Host,
    /// `None` while it is stopped.
    process: Option<Process>,
    members: u8,
}

impl Redis {
    /// Private to the host. The server's working folder, where `SAVE` writes.
    pub const FOLDER: &str = "/var/lib/ratelimit";
    const SOCKET: &str = "/run/ratelimit/redis.sock";

    /// Makes the host. The server does not run yet.
    pub fn new() -> Result<Self> {
        Ok(Self { host: Host::new()?, process: None, members: 0 })
    }

    /// Starts `redis-server OPTIONS`, split at spaces. It loads what `SAVE` wrote, and saves
    /// nothing by itself.
    pub fn start(&mut self, options: &str) -> Result<()> {
        let mut command = self.host.command("redis-server");
        command.args(["--dir", Self::FOLDER, "--unixsocket", Self::SOCKET]);
        command.args(["--save", "", "--protected-mode", "no"]).args(options.split_whitespace());
        let mut process = Process::spawn(command)?;
        process.wait_ready(|it| Ok(it.output()?.to_lowercase().contains("ready to accept")))?;
        self.process = Some(process);
        Ok(())
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.process.as_mut().context("the server is not running")?.signal(signal)
    }

    /// Runs one command, and returns its answer.
    pub fn ask(&self, words: &[&str]) -> Result<String> {
        output_of(self.host.command("redis-cli").args(["-e", "-s", Self::SOCKET]).args(words))
    }

    /// Lays a wire to `member`, and returns it with the server's address on it.
    pub fn connect(&mut self, member: &Host) -> Result<(Wire, IpAddr)> {
        self.members += 1;
        let options = WireOptions { network: self.members, ..WireOptions::default() };
        let wire = Wire::connect(member, &self.host, options)?;
        let address = wire.addresses(Family::V4).client;
        Ok((wire, address))
    }
}
