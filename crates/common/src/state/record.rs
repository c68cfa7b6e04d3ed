//! What the hash maps hold for a source.

use bytemuck::Zeroable;

use super::SlotIndex;
use crate::{
    meter::{Leases, Meter},
    outcome::Verdict,
    shared::{Shared, Word},
    time::{CoarseMoment, Moment},
};

/// The state of a source, a network or a total within one rule.
///
/// With the kernel's header and the key, it fills exactly two lines of the processor's cache.
#[repr(C)]
#[derive(Zeroable)]
pub struct Record {
    /// The state of the meter for packets.
    pub packets: Word,
    /// The state of the meter for bytes.
    pub bytes: Word,
    pub leases: Leases,
    /// A fixed window of the drops that count towards a ban.
    pub strikes: Word,
    /// Includes the packets that are still on lease.
    pub passed: Word,
    /// Excludes the drops that are still in a verdict cache.
    pub dropped: Word,
    /// The version of the two limits. If it changes, both meters restart.
    pub version: Shared<u32>,
    pub slot: Shared<SlotIndex>,
    pub first_seen: Shared<CoarseMoment>,
    pub last_seen: Shared<CoarseMoment>,
    /// From then on its meters are full, and forgetting it would change no verdict.
    pub full_at: Shared<CoarseMoment>,
    /// The low bits of the version of the meter for `strikes`.
    pub strikes_version: Shared<u8>,
    /// The low bits of the minute of the last drop, or zero.
    last_limited: Shared<u8>,
    pub last_drop: Shared<Verdict>,
    pub retention: Shared<Retention>,
}

/// Why a record is worth more than its count of packets shows.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
pub struct Retention(u8);

impl Retention {
    /// The admission filter had seen the source before the record was made.
    pub const CAME_BACK: Self = Self(1);
    /// It has used its whole burst, which may be only a packet or two.
    pub const SPENT_BURST: Self = Self(2);
}

const _: () = assert!(size_of::<Record>() == 72);

impl Record {
    #[inline(always)]
    pub fn version_of(packets: &Meter, bytes: &Meter) -> u32 {
        packets.version ^ bytes.version.rotate_left(1)
    }

    /// Refills both meters if they were last used under another version.
    #[inline(always)]
    pub fn restart_for(&self, version: u32) {
        if restart(&self.version, version, [&self.packets, &self.bytes]) {
            self.leases.clear();
        }
    }

    #[inline(always)]
    pub fn packets_seen(&self) -> u64 {
        self.passed.get().wrapping_add(self.dropped.get())
    }

    /// Keeps the stronger of the two reasons.
    #[inline(always)]
    pub fn retain_as(&self, reason: Retention) {
        if self.retention.get().0 < reason.0 {
            self.retention.set(reason);
        }
    }

    /// Only ever moves `full_at` forward.
    #[inline(always)]
    pub fn keep_for(&self, now: Moment, nanos: u64) {
        let until = CoarseMoment::after(now, nanos);
        if self.full_at.get().nanos_until(until) > 0 {
            self.full_at.set(until);
        }
    }

    /// Notes a drop, and tells whether it is the first for a minute or two.
    #[inline(always)]
    pub fn starts_being_limited(&self, now: Moment) -> bool {
        let (minute, last) = ((now.0 >> 36) as u8 | 0x80, self.last_limited.get());
        self.last_limited.update(minute);
        last == 0 || minute.wrapping_sub(last) & 0x7f > 1
    }
}

/// Clears both words if `stored` is not `version`, and tells whether it did. Of several CPUs that
/// race here, none undoes what another has taken since.
#[inline(always)]
pub(super) fn restart(stored: &Shared<u32>, version: u32, [first, second]: [&Word; 2]) -> bool {
    if stored.get() == version {
        return false;
    }
    let seen = (first.get(), second.get());
    let is_first = stored.get() != version;
    if is_first {
        first.replace(seen.0, 0);
        second.replace(seen.1, 0);
        stored.set(version);
    }
    is_first
}

/// The drops of a source that no limit judged: one that is denied, banned or dropped by a rule.
#[repr(C)]
#[derive(Zeroable)]
pub struct Tally {
    pub dropped: Word,
    pub last_drop: Shared<Verdict>,
    _padding: [u8; 7],
}
