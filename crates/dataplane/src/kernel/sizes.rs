//! How large the maps are.

use std::time::Duration;

use anyhow::{Result, anyhow};
use ratelimit_common::{
    outcome::CounterId,
    policy::RuleSlot,
    settings::TestInput,
    state::{CacheShape, TableShape},
};
use ratelimit_policy::clock;

/// The default of `max_sources`.
const USUAL_SOURCES: u32 = 1 << 18;

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// Those that can ever come online.
    pub possible_cpus: u32,
    /// One more than the highest CPU that is online.
    pub online_cpus: u32,
    pub tick: Duration,
}

impl Machine {
    pub fn this() -> Result<Self> {
        let unreadable = |(path, error)| anyhow!("cannot read {path}: {error}");
        let possible_cpus = aya::util::nr_cpus().map_err(unreadable)? as u32;
        let last = aya::util::online_cpus().map_err(unreadable)?.into_iter().max().unwrap_or(0);
        Ok(Self { possible_cpus, online_cpus: possible_cpus.min(last + 1), tick: clock::tick() })
    }
}

#[derive(Clone, Copy)]
pub struct Sizes {
    pub sources: u32,
    pub machine: Machine,
    pub simulated: bool,
}

impl Sizes {
    pub fn table(self) -> TableShape {
        let scale = self.scale();
        TableShape { main: self.sources, probation: scale / 16 * 3, reserve: scale / 256 }
    }

    pub fn admission_lines(self) -> u32 {
        self.scale() / 4
    }

    /// Network cards spread sources over the CPUs, so more CPUs need less each.
    pub fn cache(self) -> CacheShape {
        let online_cpus = self.machine.online_cpus;
        let sets = (self.scale() / 8 * 3 / online_cpus.max(2)).max(1024);
        CacheShape { online_cpus, sets_per_online_cpu: sets & !1 }
    }

    /// The spare ones are for cells that a CPU adds while another evicts their record.
    pub fn cells(self) -> u32 {
        self.table().slots() + 4096
    }

    /// The number of elements in each map for which the XDP object does not fix it.
    pub fn of_maps(self) -> [(&'static str, u32); 12] {
        let cpus = self.machine.possible_cpus;
        [
            ("RECORDS", self.table().slots()),
            ("SLOTS", self.table().slots()),
            ("BANS", self.lru(self.scale() / 16)),
            ("TALLIES", self.lru(self.scale() / 64)),
            ("ADMISSION", self.admission_lines()),
            ("CACHE", self.cache().sets(cpus)),
            ("CACHE_KEYS", self.cache().sets(cpus)),
            ("TOTAL_CACHE", cpus * u32::from(RuleSlot::COUNT)),
            ("CONTEXTS", cpus),
            ("CLASSES", cpus),
            ("COUNTERS", cpus * CounterId::PER_CPU),
            ("TEST_INPUTS", if self.simulated { 1 + TestInput::BATCH } else { 1 }),
        ]
    }

    /// A small table needs no less room beside it, since floods are no smaller for it.
    fn scale(self) -> u32 {
        self.sources.max(USUAL_SOURCES)
    }

    /// An LRU map hands free elements to each CPU 128 at a time. It evicts as soon as it has no
    /// such batch left, while the other CPUs may still hold theirs.
    fn lru(self, capacity: u32) -> u32 {
        capacity + 128 * (self.machine.possible_cpus + 1)
    }
}
