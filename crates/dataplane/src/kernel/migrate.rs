//! Takes over from maps of another size or layout, which go on enforcing meanwhile.

use anyhow::Result;
use aya::maps::MapData;
use bytemuck::Zeroable;
use ratelimit_common::{
    hash::position,
    state::{BanRecord, Epoch, Record, Sieve, SieveLine, SourceKey, Tier},
};
use ratelimit_policy::clock;

use super::{
    Filter,
    mapped::Mapped,
    pins::Predecessor,
    table::{self, Table},
};

/// Who is known always carries over. The records do too, if their layout is the same.
pub fn sources(from: &Predecessor, to: &Filter) -> Result<()> {
    let (state, lines) = (to.state(), Mapped::<SieveLine>::new(&to.maps.sieve)?);
    let epoch = Epoch::at(clock::now());
    for (name, tier) in [("SOURCES", Tier::Established), ("PROBATION", Tier::Probation)] {
        let Some(old) = open(from, name)? else { continue };
        let copy = |key: &SourceKey, record: &Record| {
            let hash = key.hash(state.sieve_seed.get());
            let sieve =
                Sieve { line: &lines[position(hash, to.sizes.sieve_lines()) as usize], hash };
            match tier {
                Tier::Established => sieve.mark_known(epoch),
                Tier::Probation => sieve.note_recent(),
            }
            record.marked_in.set(epoch);
            state.inserted[tier as usize].add(to.maps.records(tier).insert(key, record)?.into());
            Ok(())
        };
        if from.same_layout {
            Table::new(old)?.scan(copy)?;
        } else {
            table::scan(&old, |key, _| copy(key, &Record::zeroed()))?;
        }
    }
    Ok(())
}

pub fn bans(from: &Predecessor, to: &Filter) -> Result<()> {
    let Some(old) = open(from, "BANS")? else { return Ok(()) };
    let now = clock::now();
    Table::<BanRecord>::new(old)?.scan(|key, ban| {
        if now < ban.until {
            to.maps.bans.insert(key, ban)?;
            to.state().bans.include(key.family(), key.prefix(), ban.until);
        }
        Ok(())
    })
}

/// `None` if the daemon that made the folder died before it pinned this map.
fn open(from: &Predecessor, name: &str) -> Result<Option<MapData>> {
    let pin = from.folder.join(name);
    Ok(pin.exists().then(|| MapData::from_pin(pin)).transpose()?)
}
