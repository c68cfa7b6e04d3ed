mod commands;
mod file;
mod precedence;

use anyhow::Result;
use ratelimit_testing::parsed;

use super::*;
use crate::{
    clock::Moment,
    config::Config,
    edit::*,
    model::{Access, EntryKey, HostFacts, Limit, Listing, MAX_ENTRIES, Policy},
    resolve::Inputs,
    testing::config,
};

const SECOND: u64 = 1_000_000_000;
const CONFIG: &str = "
    default = { rate = 100, burst = 200 }
    rule = [{ name = 'dns', rate = 50, total = { rate = 900, burst = 9 } },
            { name = 'ssh', action = 'pass' }]
    override = [{ source = '192.0.2.0/24', rule = 'dns', rate = 500, burst = 600 }]
    allow.sources = ['198.51.100.0/24']";

/// The inputs of one limiter, driven in the words of the command line.
struct Limiter {
    config: Config,
    fleet: Changes,
    local: Changes,
    host: HostFacts,
    now: Moment,
}

impl Limiter {
    fn new() -> Self {
        let (fleet, local, host) = Default::default();
        Self { config: config(CONFIG), fleet, local, host, now: Moment(1000 * SECOND) }
    }

    fn set(&mut self, words: &str) -> Result<String> {
        Ok(self.local.set(&request(words), &self.config, &self.fleet, self.now)?.to_string())
    }

    fn deny(&mut self, source: &str, tag: Option<&str>, duration: Option<&str>) -> String {
        let (tag, duration) = (tag.map(parsed), duration.map(parsed));
        let request =
            AccessRequest { access: Access::Deny, sources: vec![parsed(source)], tag, duration };
        self.local.add(&request, &self.config, self.now).unwrap().to_string()
    }

    fn unset(&mut self, request: UnsetRequest) -> Result<String> {
        Ok(self.local.unset(&request, &self.config, self.now)?.to_string())
    }

    fn edit(&mut self, old: &str, new: &str) -> Vec<String> {
        self.config = config(&CONFIG.replace(old, new));
        self.local.reconcile(&self.config, self.now)
    }

    fn wait(&mut self, seconds: u64) {
        self.now.0 += seconds * SECOND;
    }

    fn inputs(&self) -> Inputs<'_> {
        Inputs { config: &self.config, fleet: &self.fleet, local: &self.local, host: &self.host }
    }

    fn policy(&self) -> Policy {
        self.inputs().policy(self.now)
    }

    fn listing(&self) -> Listing {
        self.inputs().listing(self.now)
    }

    fn default_limit(&self) -> String {
        self.policy().rules.last().unwrap().limits_now().to_string()
    }
}

/// Takes words such as `rate=5 for=1m`.
fn request(words: &str) -> SetRequest {
    let word = |key: &str| words.split(' ').find_map(|w| w.strip_prefix(key)?.strip_prefix('='));
    SetRequest {
        source: word("source").map(parsed),
        rule: word("rule").map(parsed),
        limit: Limit {
            rate: word("rate").map(parsed),
            burst: word("burst").map(parsed),
            algorithm: word("algorithm").map(parsed),
            ..Limit::default()
        },
        total: word("total").map(parsed),
        duration: word("for").map(parsed),
    }
}
