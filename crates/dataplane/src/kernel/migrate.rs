//! Takes over from maps of another size or layout, which go on enforcing meanwhile.

use anyhow::Result;
use aya::maps::MapData;
use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;
use ratelimit_common::{
    hash::position,
    meter::{Algorithm, Bucket, FixedWindow, Meter},
    policy::Bank,
    shared::Word,
    state::{
        AdmissionFilter, AdmissionLine, BanRecord, Record, RecordId, Retention, Ring, Slot,
        SourceKey, Tier,
    },
    time::{CoarseMoment, Moment},
};
use ratelimit_policy::clock;

use super::{
    mapped::Mapped,
    maps::Maps,
    pins::{LAYOUT, Predecessor},
    table::{self, BpfHashMap},
};

/// Who is known carries over from any layout, as far as there is room. Each source's and network's
/// buckets and fixed windows do so from this layout and from layout 3. Sliding windows and each
/// rule's `total` start full again. `bank` holds the policy that the records will be used with.
pub fn sources(from: &Predecessor, to: &Maps, bank: &Bank) -> Result<()> {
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
            None => from_layout_3(from, bank, import)?,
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
        Some(records) => BpfHashMap::<RecordId, Record>::new(records)?.scan(|_, record| {
            let key = slots.get(record.slot.get().0 as usize).and_then(Slot::key);
            key.map_or(Ok(()), |key| import(&key, record))
        }),
        None => slots.iter().filter_map(Slot::key).try_for_each(|key| import(&key, &known_now())),
    }
}

/// It had two LRU maps, keyed by source.
fn from_layout_3(
    from: &Predecessor,
    bank: &Bank,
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
    let mut meters = MetersByVersion::new(bank);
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
                let now = clock::now();
                if let nanos @ 1.. = meters.refill_time(&record, now) {
                    record.keep_for(now, nanos);
                }
            }
            if is_kept(key) { import(key, &record) } else { Ok(()) }
        })?;
    }
    Ok(())
}

/// Finds the meters that a record was last used with, without which its words mean nothing.
struct MetersByVersion<'a> {
    single: HashMap<u32, &'a Meter>,
    pairs: HashMap<u32, Option<[&'a Meter; 2]>>,
}

impl<'a> MetersByVersion<'a> {
    fn new(bank: &'a Bank) -> Self {
        let single = bank.meters.iter().map(|meter| (meter.version, meter)).collect();
        Self { single, pairs: HashMap::default() }
    }

    /// Nanoseconds until `record` is full. One whose limit has changed starts full.
    fn refill_time(&mut self, record: &Record, now: Moment) -> u64 {
        let version = record.version.get();
        let pair = self.pairs.entry(version).or_insert_with(|| {
            let none = Meter::unlimited();
            let pair_with = |bytes: &'a Meter| {
                Some([*self.single.get(&(version ^ Record::version_of(&none, bytes)))?, bytes])
            };
            // Most limits have no bandwidth.
            let without_bytes = self.single.get(&none.version).into_iter();
            without_bytes.chain(self.single.values()).copied().find_map(pair_with)
        });
        let time = |(meter, word): (&&Meter, &Word)| match meter.algorithm {
            Algorithm::FIXED_WINDOW => FixedWindow(meter).time_left(word, now).unwrap_or(0),
            _ if meter.is_bucket() => Bucket(meter).refill_time(word, now),
            _ => 0,
        };
        pair.iter().flatten().zip([&record.packets, &record.bytes]).map(time).max().unwrap_or(0)
    }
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
    BpfHashMap::<SourceKey, BanRecord>::new(old)?.scan(|key, ban| {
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

#[cfg(test)]
mod tests {
    use ratelimit_common::time::{MILLISECOND, SECOND};

    use super::*;

    #[test]
    fn a_record_is_full_when_the_slower_of_its_meters_is() {
        let meter =
            |algorithm, count| Meter::new(algorithm, count, 100 * SECOND, count, MILLISECOND);
        let [none, window, bucket, sliding, gone] = [
            Meter::unlimited(),
            meter(Algorithm::FIXED_WINDOW, 5),
            meter(Algorithm::TOKEN_BUCKET, 100),
            meter(Algorithm::SLIDING_WINDOW, 5),
            meter(Algorithm::TOKEN_BUCKET, 7),
        ];
        let mut bank: Box<Bank> = bytemuck::zeroed_box();
        bank.meters[..4].copy_from_slice(&[none, window, bucket, sliding]);
        let (start, mut meters) = (Moment(1000 * SECOND), MetersByVersion::new(&bank));
        let mut seconds = |pair: [&Meter; 2], later| {
            let record = Record::zeroed();
            record.version.set(Record::version_of(pair[0], pair[1]));
            for (meter, word) in pair.into_iter().zip([&record.packets, &record.bytes]) {
                _ = match meter.algorithm {
                    Algorithm::FIXED_WINDOW => FixedWindow(meter).take(word, 3, start).map(drop),
                    _ => Bucket(meter).take(word, 3, start),
                };
            }
            meters.refill_time(&record, start.plus(later * SECOND)).div_ceil(SECOND)
        };
        assert_eq!([0, 2, 4].map(|later| seconds([&bucket, &none], later)), [3, 1, 0]);
        assert_eq!([0, 101].map(|later| seconds([&window, &none], later)), [100, 0]);
        assert_eq!(seconds([&none, &bucket], 0), 3);
        assert_eq!(seconds([&bucket, &window], 0), 100);
        assert_eq!([&sliding, &gone].map(|it| seconds([it, &none], 0)), [0, 0]);
    }
}
