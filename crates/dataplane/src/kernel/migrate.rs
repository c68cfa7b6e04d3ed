//! Takes over from maps of another size or layout, which go on enforcing meanwhile.

use anyhow::Result;
use aya::maps::MapData;
use bytemuck::{Pod, Zeroable};
use ratelimit_common::{
    hash::position,
    state::{
        AdmissionFilter, AdmissionLine, BanRecord, Record, RecordId, Retention, Ring, Slot,
        SourceKey, Tier,
    },
    time::CoarseMoment,
};
use ratelimit_policy::clock;

use super::{
    mapped::Mapped,
    maps::Maps,
    pins::{LAYOUT, Predecessor},
    table::{self, Table},
};

/// Who is known always carries over. So do the buckets, from this layout and the one before.
pub fn sources(from: &Predecessor, to: &Maps) -> Result<()> {
    let (slots, lines) = (Mapped::new(&to.slots)?, Mapped::new(&to.admission)?);
    let table = Importer { to, slots: &slots, lines: &lines };
    // Offenders go first, in case the new table is too small for all.
    for offenders in [true, false] {
        let import = |key: &SourceKey, record: &Record| {
            let is_offender =
                record.dropped.get() != 0 || record.retention.get() == Retention::SPENT_BURST;
            if is_offender == offenders { table.import(key, record) } else { Ok(()) }
        };
        match open(from, "SLOTS")? {
            Some(old_slots) => from_slots(from, &Mapped::new(&old_slots)?, import)?,
            None => from_layout_3(from, import)?,
        }
    }
    Ok(())
}

fn from_slots(
    from: &Predecessor,
    slots: &[Slot],
    import: impl Fn(&SourceKey, &Record) -> Result<()>,
) -> Result<()> {
    match open(from, "RECORDS")?.filter(|_| from.layout == Some(LAYOUT)) {
        Some(records) => Table::<RecordId, Record>::new(records)?.scan(|_, record| {
            let key = slots.get(record.slot.get().0 as usize).and_then(Slot::key);
            key.map_or(Ok(()), |key| import(&key, record))
        }),
        None => slots.iter().filter_map(Slot::key).try_for_each(|key| import(&key, &known_now())),
    }
}

/// It had two LRU maps, keyed by source.
fn from_layout_3(
    from: &Predecessor,
    import: impl Fn(&SourceKey, &Record) -> Result<()>,
) -> Result<()> {
    #[repr(C)]
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct OldRecord {
        meters: [u64; 2],
        version: u32,
        first_seen: CoarseMoment,
        passed: u64,
        dropped: u64,
        _rest: u64,
    }
    /// The other kinds are not records any longer.
    fn is_kept(key: &SourceKey) -> bool {
        key.is_source() || key.for_network_limit() == *key
    }
    for map in ["SOURCES", "PROBATION"].into_iter().filter_map(|name| open(from, name).transpose())
    {
        table::scan(&map?, |key: &SourceKey, bytes| {
            let record = known_now();
            if let (Some(3), Ok(old)) =
                (from.layout, bytemuck::try_pod_read_unaligned::<OldRecord>(bytes))
            {
                record.packets.set(old.meters[0]);
                record.bytes.set(old.meters[1]);
                record.version.set(old.version);
                record.first_seen.set(old.first_seen);
                record.passed.set(old.passed);
                record.dropped.set(old.dropped);
                if old.dropped != 0 {
                    record.retain_as(Retention::SPENT_BURST);
                }
                // Its rule's longest refill time bounds this.
                record.keep_for(clock::now(), u64::MAX);
            }
            if is_kept(key) { import(key, &record) } else { Ok(()) }
        })?;
    }
    Ok(())
}

fn known_now() -> Record {
    let (record, now) = (Record::zeroed(), CoarseMoment::at(clock::now()));
    [&record.first_seen, &record.last_seen, &record.full_at].into_iter().for_each(|it| it.set(now));
    record
}

struct Importer<'a> {
    to: &'a Maps,
    slots: &'a [Slot],
    lines: &'a [AdmissionLine],
}

impl Importer<'_> {
    /// Uses only slots that were never used, and leaves the record out when there are none.
    fn import(&self, key: &SourceKey, record: &Record) -> Result<()> {
        let (state, id) = (self.to.state(), self.to.record_id(key));
        for (ring, tier) in [(Ring::MAIN, Tier::Main), (Ring::PROBATION, Tier::Probation)] {
            let hand = &state.hands[ring.0 as usize];
            let index = self.to.sizes.table().slot(ring, hand.get());
            let slot = &self.slots[index.0 as usize];
            if slot.key().is_some() {
                continue;
            }
            record.slot.set(index);
            if self.to.records.insert(&id, record)? {
                slot.set_and_unlock(key);
                for count in
                    [hand, &state.records[tier as usize], &state.rule(key.rule().slot()).records]
                {
                    count.add(1);
                }
                let line = &self.lines[position(id.0, self.lines.len() as u32) as usize];
                AdmissionFilter { line, id }.mark_known(CoarseMoment::at(clock::now()).epoch());
            }
            break;
        }
        Ok(())
    }
}

pub fn bans(from: &Predecessor, to: &Maps) -> Result<()> {
    let Some(old) = open(from, "BANS")? else { return Ok(()) };
    let now = clock::now();
    Table::<SourceKey, BanRecord>::new(old)?.scan(|key, ban| {
        if now < ban.until && to.bans.insert(key, ban)? {
            to.enforce_ban(key, ban.until);
        }
        Ok(())
    })
}

/// `None` if the layout has no such map, or the daemon that made the folder died before it pinned it.
fn open(from: &Predecessor, name: &str) -> Result<Option<MapData>> {
    let pin = from.folder.join(name);
    Ok(pin.exists().then(|| MapData::from_pin(pin)).transpose()?)
}
