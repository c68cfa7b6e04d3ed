//! What each source has sent.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use ipnet::IpNet;
use itertools::Itertools;
use ratelimit_common::{
    outcome::{Reason, Verdict},
    policy::RuleId,
    state::{CacheKeys, CacheSet, Kind, SourceKey, State, Tier},
};

use super::network;
use crate::{
    clock,
    kernel::{
        Filter,
        mapped::Mapped,
        maps::{Maps, Sizes},
        rule_slots::RuleNames,
    },
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceRow {
    pub source: IpNet,
    /// `None` for a denied or banned source.
    pub rule: Option<Arc<str>>,
    pub passed: u64,
    /// With what a dry run would have dropped.
    pub dropped: u64,
    /// Of the last drop.
    pub reason: Option<Reason>,
}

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
    passed: i64,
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
    pub fn sources(&self) -> Result<impl Iterator<Item = SourceRow> + use<>> {
        // Untouched capacity costs nothing, and growing would copy megabytes.
        let mut tiers = [Tier::Established, Tier::Probation]
            .map(|tier| (tier, Vec::with_capacity(self.sizes.of(tier) as usize)));
        for (tier, recorded) in &mut tiers {
            self.maps.records(*tier).scan(|key, record| {
                if key.is(Kind::Source) {
                    recorded.push((*key, Sent::from(record)));
                }
                Ok(())
            })?;
        }
        for (tier, recorded) in &mut tiers {
            self.read_most_dropped_again(*tier, recorded)?;
        }
        // In this order, drops that move from the cache to a record are not counted twice.
        let mut rest = self.unrecorded(|_| true)?;
        for (key, sent) in tiers.iter_mut().flat_map(|(_, recorded)| recorded) {
            sent.add(rest.remove(key).unwrap_or(Sent::NOTHING));
        }
        let names = self.names.clone();
        let recorded = tiers.into_iter().flat_map(|(_, recorded)| recorded);
        Ok(recorded.chain(rest).filter_map(move |(key, sent)| {
            let rule = match key.rule() {
                RuleId::NONE => None,
                id => Some(names.of(id)?.clone()),
            };
            let (passed, Sent { dropped, last_drop, .. }) = (sent.passed(), sent);
            Some(SourceRow {
                source: network(&key),
                rule,
                passed,
                dropped,
                reason: last_drop.reason(),
            })
        }))
    }

    /// Drops that leave the cache after their record was read are missed, up to a second's worth.
    /// For the sources that have many, this makes that time short.
    fn read_most_dropped_again(
        &self,
        tier: Tier,
        recorded: &mut [(SourceKey, Sent)],
    ) -> Result<()> {
        const SOURCES: usize = 512;
        let dropping = recorded.iter_mut().filter(|(_, sent)| sent.dropped > 0);
        for (key, sent) in dropping.k_largest_by_key(SOURCES, |(_, sent)| sent.dropped) {
            if let Some(record) = self.maps.records(tier).get(key)? {
                *sent = Sent::from(&record);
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
