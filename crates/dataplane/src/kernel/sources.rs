//! What each source has sent.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use itertools::Itertools;
use ratelimit_api::report::TableStatus;
use ratelimit_common::{
    policy::RuleId,
    state::{CacheKeys, CacheSet, Slot, SourceKey, Tier},
};
use ratelimit_policy::clock;

use super::{
    mapped::Mapped,
    maps::Maps,
    rule_slots::RuleNames,
    scan::{Scan, ScanRow, Sent},
};

/// For scans that take too long for the daemon's own thread.
#[derive(Clone)]
pub struct Reader {
    maps: Arc<Maps>,
    names: RuleNames,
}

impl Reader {
    pub(super) fn new(maps: Arc<Maps>, names: RuleNames) -> Self {
        Self { maps, names }
    }

    /// Every source in every rule that is in force.
    pub fn sources(&self) -> Result<Scan> {
        let names = self.names.clone();
        let in_force =
            |key: &SourceKey| key.rule() == RuleId::NONE || names.of(key.rule()).is_some();
        let slots = Mapped::<Slot>::new(&self.maps.slots)?;
        // Untouched capacity costs nothing, and growing would copy megabytes.
        let mut rows = Vec::with_capacity(slots.len());
        self.maps.records.scan(|id, record| {
            // The slot may have gone to another source since the record was read.
            if let Some(key) = slots.get(record.slot.get().0 as usize).and_then(Slot::key)
                && key.is_source()
                && in_force(&key)
                && self.maps.record_id(&key) == *id
            {
                rows.push(ScanRow::new(key, record.into()));
            }
            Ok(())
        })?;
        self.read_most_dropped_again(&mut rows)?;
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
    fn read_most_dropped_again(&self, rows: &mut [ScanRow]) -> Result<()> {
        const SOURCES: usize = 512;
        let dropping = rows.iter_mut().filter(|row| row.dropped > 0);
        for row in dropping.k_largest_by_key(SOURCES, |row| row.dropped) {
            if let Some(record) = self.maps.records.get(&self.maps.record_id(&row.key))? {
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
            if entry.unused_passes() != 0 || entry.drops.get() != 0 {
                let (passed, dropped) =
                    (-i64::from(entry.unused_passes()), entry.drops.get().into());
                add(key.get(), Sent { passed, dropped, last_drop: entry.counter.get().verdict() });
            }
        }
        Ok(drops)
    }

    pub fn table_use(&self) -> Result<TableStatus> {
        let state = self.maps.state();
        let used = |tier| state.records[tier as usize].get();
        let (now, mut bans) = (clock::now(), 0);
        if state.bans.any(now) {
            self.maps.bans.scan(|_, ban| {
                bans += u64::from(now < ban.until);
                Ok(())
            })?;
        }
        Ok(TableStatus {
            sources: used(Tier::Main),
            max_sources: self.maps.sizes.sources.into(),
            probation: used(Tier::Probation),
            bans,
        })
    }
}
