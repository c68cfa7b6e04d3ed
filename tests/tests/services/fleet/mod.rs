//! Three limiters and a real Redis server, each on its own host.

mod access;
mod bans;
mod commands;
mod damage;
mod outages;

use std::{net::IpAddr, process::Command};

use ratelimit_tests::*;
use serde_json::Value;

/// Port 53 bans for the fleet and port 54 for the host, after five drops. All else passes.
const RULES: &str = "
[[rule]]
name = 'shared'
protocol = 'udp'
ports = [53]
rate = '1/hour'
ban = { after = 5, within = '1m', for = '1h', fleet = true }

[[rule]]
name = 'private'
protocol = 'udp'
ports = [54]
rate = '1/hour'
ban = { after = 5, within = '1m', for = '1h' }
";

struct Member {
    bed: Testbed,
    name: String,
    /// To the server.
    uplink: Wire,
    server: IpAddr,
    daemon: Option<Daemon>,
}

fn server(options: &str) -> Redis {
    let mut redis = Redis::new().unwrap();
    redis.start(options).unwrap();
    redis
}

fn fleet() -> (Redis, [Member; 3]) {
    let mut redis = server("");
    let members = ["a", "b", "c"].map(|name| Member::joined(&mut redis, name));
    (redis, members)
}

impl Member {
    /// Configured, but not started.
    fn new(redis: &mut Redis, name: &str) -> Self {
        let bed = Testbed::new();
        let (uplink, server) = redis.connect(&bed.server).unwrap();
        let member = Self { bed, name: name.to_owned(), uplink, server, daemon: None };
        member.configure("url = 'redis://SERVER'");
        member
    }

    fn joined(redis: &mut Redis, name: &str) -> Self {
        let mut member = Self::new(redis, name);
        member.start("");
        member.wait_connected(true);
        member
    }

    /// `keys` end the `[fleet]` table; `SERVER` stands for the server's address.
    fn configure(&self, keys: &str) {
        let keys = keys.replace("SERVER", &self.server.to_string());
        self.bed.write_config(&format!("{RULES}\n[fleet]\nname = '{}'\n{keys}", self.name));
    }

    fn start(&mut self, flags: &str) {
        self.daemon = Some(self.bed.start(flags));
    }

    fn start_with(&mut self, prepare: impl FnOnce(&mut Command) -> &mut Command) {
        let mut command = self.bed.limiter().command("run eth0");
        prepare(&mut command);
        self.daemon = Some(self.bed.start_command(command));
    }

    fn daemon(&mut self) -> &mut Daemon {
        self.daemon.as_mut().unwrap()
    }

    fn wait_connected(&self, connected: bool) {
        eventually("the link to change", || {
            self.bed.json("status")["fleet"]["connected"] == connected
        });
    }

    /// Makes the server's answers vanish, or arrive again.
    fn partition(&self, on: bool) {
        let (verb, own) =
            (if on { "add" } else { "del" }, self.uplink.addresses(Family::V4).server);
        self.uplink.client().ip(&format!("route {verb} blackhole {own}/32")).unwrap();
    }

    /// How many of `count` real packets to `port` arrive.
    fn delivered(&self, source: &str, port: u16, count: u64) -> u64 {
        self.bed.flood(&self.bed.udp(source).ports(4000, port), Flood::of(count)).1.packets
    }

    fn passes(&self, source: &str) -> bool {
        self.delivered(source, 9, 1) == 1
    }

    #[track_caller]
    fn wait_dropped(&self, source: &str) {
        eventually(&format!("{} to drop {source}", self.name), || !self.passes(source));
    }

    #[track_caller]
    fn wait_passed(&self, source: &str) {
        eventually(&format!("{} to pass {source}", self.name), || self.passes(source));
    }

    /// `list`, once all that the server has is in force.
    fn list(&self) -> Value {
        self.bed.ok("unset 192.0.2.255 --tag none --fleet");
        self.bed.json("list")
    }

    /// The sources of the allows and denies.
    fn entries(&self) -> Vec<String> {
        let list = self.list();
        let entries = list["entries"].as_array().unwrap().iter();
        entries.map(|entry| entry["source"].as_str().unwrap().to_owned()).collect()
    }
}
