//! What each source has sent.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use itertools::Itertools;
use ratelimit_common::{
    outcome::Verdict,
    policy::RuleId,
    state::{CacheKeys, CacheSet, Kind, SourceKey, State, Tier},
};
use ratelimit_policy::clock;

use super::{Scan, ScanRow};
use crate::kernel::{
    Filter,
    mapped::Mapped,
    maps::{Maps, Sizes},
    rule_slots::RuleNames,
};

#[derive(Clone, Copy, Debug)]
pub struct TableUse {
    pub sources: u64,
    pub max_sources: u64,
    pub probation: u64,
    pub bans: u64,
}

/// For scans that take too long for the daemon's own thread.
#[derive(Clone)]
pub struct Reader {
    maps: Arc<Maps>,
    sizes: Sizes,
    names: RuleNames,
}

#[derive(Clone, Copy)]
pub(super) struct Sent {
    /// Negative for the passes that a record has counted in advance.
    pub passed: i64,
    pub dropped: u64,
    pub last_drop: Verdict,
}

impl Sent {
    pub const NOTHING: Self = Self { passed: 0, dropped: 0, last_drop: Verdict::PASS };

    pub fn passed(&self) -> u64 {
        self.passed.try_into().unwrap_or(0)
    }

    pub fn add(&mut self, later: Self) {
        self.passed += later.passed;
        self.dropped += later.dropped;
        if later.last_drop.drops() {
            self.last_drop = later.last_drop;
        }
    }
}

impl Filter {
    pub fn reader(&self) -> Reader {
        Reader { maps: self.maps.clone(), sizes: self.sizes, names: self.names() }
    }
}

impl Reader {
    /// Every source in every rule that is in force.
    pub fn sources(&self) -> Result<Scan> {
        const TIERS: [Tier; 2] = [Tier::Established, Tier::Probation];
        let names = self.names.clone();
        let in_force =
            |key: &SourceKey| key.rule() == RuleId::NONE || names.of(key.rule()).is_some();
        // Untouched capacity costs nothing, and growing would copy megabytes.
        let mut rows = Vec::with_capacity(TIERS.map(|it| self.sizes.of(it) as usize).iter().sum());
        let mut places = Vec::new();
        for tier in TIERS {
            let start = rows.len();
            self.maps.records(tier).scan(|key, record| {
                if key.is(Kind::Source) && in_force(key) {
                    rows.push(ScanRow::new(*key, record.into()));
                }
                Ok(())
            })?;
            places.push((tier, start..rows.len()));
        }
        for (tier, place) in places {
            self.read_most_dropped_again(tier, &mut rows[place])?;
        }
        // In this order, drops that move from the cache to a record are not counted twice.
        let mut rest = self.unrecorded(in_force)?;
        for row in &mut rows {
            if let Some(later) = rest.remove(&row.key) {
                row.add(later);
            }
        }
        rows.extend(rest.into_iter().map(|(key, sent)| ScanRow::new(key, sent)));
        Ok(Scan { rows, names })
    }

    /// Drops that leave the cache after their record was read are missed, up to a second's worth.
    /// For the sources that have many, this makes that time short.
    fn read_most_dropped_again(&self, tier: Tier, rows: &mut [ScanRow]) -> Result<()> {
        const SOURCES: usize = 512;
        let dropping = rows.iter_mut().filter(|row| row.dropped > 0);
        for row in dropping.k_largest_by_key(SOURCES, |row| row.dropped) {
            if let Some(record) = self.maps.records(tier).get(&row.key)? {
                *row = ScanRow::new(row.key, Sent::from(&record));
            }
        }
        Ok(())
    }

    /// What the records do not hold: the tallies, and what is pending in the verdict caches.
    pub(super) fn unrecorded(
        &self,
        wanted: impl Fn(&SourceKey) -> bool,
    ) -> Result<HashMap<SourceKey, Sent>> {
        let mut drops = HashMap::default();
        let mut add = |key: SourceKey, sent| {
            if wanted(&key) {
                drops.entry(key).or_insert(Sent::NOTHING).add(sent);
            }
        };
        self.maps.tallies.scan(|key, tally| {
            let (dropped, last_drop) = (tally.dropped.get(), tally.last_drop.get());
            add(*key, Sent { dropped, last_drop, ..Sent::NOTHING });
            Ok(())
        })?;
        let sets = Mapped::<CacheSet>::new(&self.maps.cache)?;
        let keys = Mapped::<CacheKeys>::new(&self.maps.cache_keys)?;
        for (entry, key) in
            sets.iter().zip(keys.iter()).flat_map(|(set, keys)| set.0.iter().zip(&keys.0))
        {
            if entry.owes_its_record() {
                let (passed, dropped) =
                    (-i64::from(entry.unused_passes()), entry.pending_drops().into());
                add(key.get(), Sent { passed, dropped, last_drop: entry.counter.get().verdict() });
            }
        }
        Ok(drops)
    }

    pub fn table_use(&self) -> Result<TableUse> {
        let state = Mapped::<State>::new(&self.maps.state)?;
        let used = |tier| state[0].inserted[tier as usize].get().min(self.sizes.of(tier).into());
        let (now, mut bans) = (clock::now(), 0);
        if state[0].bans.any(now) {
            self.maps.bans.scan(|_, ban| {
                bans += u64::from(now < ban.until);
                Ok(())
            })?;
        }
        Ok(TableUse {
            sources: used(Tier::Established),
            max_sources: self.sizes.sources.into(),
            probation: used(Tier::Probation),
            bans,
        })
    }
}

impl From<&ratelimit_common::state::Record> for Sent {
    fn from(record: &ratelimit_common::state::Record) -> Self {
        let (passed, dropped) = (record.passed.get() as i64, record.dropped.get());
        Self { passed, dropped, last_drop: record.last_drop.get() }
    }
}
