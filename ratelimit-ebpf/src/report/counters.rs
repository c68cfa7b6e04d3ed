//! This interface's packet and byte counts.

use ratelimit_common::outcome::CounterId;

use crate::maps::COUNTERS;

#[inline(always)]
pub fn count(cpu: u32, id: CounterId, len: u32) {
    if let Some(counter) = COUNTERS.get(id.on_cpu(cpu)) {
        counter.packets.set(counter.packets.get() + 1);
        counter.bytes.set(counter.bytes.get() + u64::from(len));
    }
}
