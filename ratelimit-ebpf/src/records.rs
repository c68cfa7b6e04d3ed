//! The hash maps of records.

use aya_ebpf::bindings::BPF_NOEXIST;
use bytemuck::TransparentWrapper;
use ratelimit_common::{
    meter::{Cells, Unit},
    policy::{MeterId, Priority},
    state::{Record, RecordId, SourceKey},
    time::Moment,
};

use crate::maps::{self, CELLS, RECORDS};

/// Which record a packet is charged to, and by which meters. It has no pointers, so it can be passed
/// to global functions.
#[repr(C)]
pub struct Limit {
    pub id: RecordId,
    /// When other meters may apply.
    pub until: Moment,
    pub key: SourceKey,
    pub packets: MeterId,
    pub bytes: MeterId,
    /// Of a source: the total that it is charged to next.
    pub total: MeterId,
    pub priority: Priority,
    /// The packet may take only from the upper half of the bucket.
    pub gives_way: u32,
}

impl Limit {
    /// A permanent limit on packets.
    #[inline(always)]
    pub fn new(key: SourceKey, packets: MeterId) -> Self {
        let (until, bytes) = (Moment::NEVER, MeterId::NONE);
        Self {
            id: id(&key),
            until,
            key,
            packets,
            bytes,
            total: MeterId::NONE,
            priority: Priority::Normal,
            gives_way: 0,
        }
    }
}

#[inline(always)]
pub fn id(key: &SourceKey) -> RecordId {
    key.id(maps::control().map_or(0, |control| control.seed.get()))
}

#[inline(always)]
pub fn find(id: RecordId) -> Option<&'static Record> {
    // SAFETY: the map is preallocated, so the memory stays a record even if it is evicted.
    unsafe { RECORDS.get(id) }
}

/// Adds a record of zeroes. `None` if another CPU was first.
#[inline(always)]
pub fn insert(id: RecordId) -> Option<&'static Record> {
    RECORDS.insert(id, maps::zeroes::<Record>(), BPF_NOEXIST.into()).ok()?;
    find(id)
}

#[inline(always)]
pub fn remove(id: RecordId) -> bool {
    for unit in [Unit::Packets, Unit::Bytes] {
        if let Some(cells) = CELLS.get(unit as u32) {
            let _ = cells.remove(id.0);
        }
    }
    RECORDS.remove(id).is_ok()
}

/// The state of a record's sliding window, which is made on first use and goes with the record.
#[inline(always)]
pub fn cells(id: RecordId, unit: Unit) -> Option<&'static Cells> {
    let map = CELLS.get(unit as u32)?;
    // SAFETY: as in `find`.
    let find = || unsafe { map.get(id.0) };
    let words = find().or_else(|| {
        let _ = map.insert(id.0, &maps::zeroes::<Cells>().0, BPF_NOEXIST.into());
        find()
    });
    words.map(Cells::wrap_ref)
}
