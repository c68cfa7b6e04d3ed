//! Takes and returns token leases. The common crate's `meter::lease` says why they are safe.

use core::intrinsics::unlikely;

use ratelimit_common::{
    meter::{
        Algorithm, Bucket, FixedWindow, LEASE_LIFE, LeasePeriod, LeaseSize, SlidingWindow, Unit,
    },
    outcome::CounterId,
    state::{CacheEntry, CachedVerdict, Flags},
    time::{Moment, SECOND},
};

use super::account::Account;
use crate::{clock::ticks_in, parse::Charge};

/// An entry expires this long before its period ends, as jiffies can lag and the end is rounded.
const MARGIN_TICKS: u16 = 2;

impl Account<'_> {
    #[inline(always)]
    fn most_holders(self) -> u16 {
        self.packets.lease.holders.min(self.bytes.lease.holders)
    }

    /// A quick test, to be made before room is found for a lease.
    #[inline(always)]
    pub fn may_lease(self) -> bool {
        let Charge { packets, bytes } = self.cx.packet.charge;
        if self.packets.lease.tokens == 0
            || packets > 1
            || u32::from(self.bytes.lease.tokens) < bytes
        {
            return false;
        }
        let (period, now) = (self.record.leases.period(), self.cx.clock.now());
        period.holders() < self.most_holders() || period.end(now) <= now
    }

    /// Takes a lease that covers the current packet, and returns what to put in its entry.
    #[inline(always)]
    pub fn lease(self, counter: CounterId, flags: Flags) -> Option<CachedVerdict> {
        // A latecomer is one only until the surge is over.
        let ticks =
            self.become_holder(if flags.has(Flags::LATECOMER) { SECOND } else { LEASE_LIFE })?;
        let packets = self.packets.lease.tokens.min(LeaseSize::MOST_PACKETS) as u8;
        let bytes = self.bytes.lease.tokens;
        if unlikely(self.take(packets.into(), bytes.into()).is_err()) {
            self.record.leases.leave((self.cx.clock.tick().0 as u16).wrapping_add(ticks));
            return None;
        }
        self.record.passed.add(packets.into());
        let flags =
            flags.with(Flags::LEASE).with(Flags::TIMED.when(self.limit.until != Moment::NEVER));
        Some(CachedVerdict { ticks, counter, bytes, packets, flags })
    }

    /// Empties an entry of this record, and refunds what is left of its lease.
    #[inline(always)]
    pub fn take_back(self, entry: &CacheEntry) {
        if entry.is_lease()
            && let Some(period) = self.record.leases.leave(entry.expiry())
        {
            let (packets, bytes) = (entry.packets.get().into(), entry.bytes.get().into());
            self.refund(packets, bytes, period.end(self.cx.clock.now()));
        }
        entry.clear();
    }

    /// Nanoseconds for which tokens that are taken now may be used. A window counts them in the
    /// window or step in which they are taken, so they must be used within that.
    #[inline(always)]
    fn usable_for(self, unit: Unit, now: Moment) -> u64 {
        let meter = self.meter(unit);
        match meter.algorithm {
            Algorithm::FIXED_WINDOW => {
                FixedWindow(meter).time_left(self.word(unit), now).unwrap_or_default()
            }
            Algorithm::SLIDING_WINDOW => {
                SlidingWindow(meter).time_left_in_step(now).saturating_sub(1)
            }
            _ => LEASE_LIFE,
        }
    }

    /// Whether the meter no longer counts the tokens of leases that ended at `end` and never came
    /// back. Only then may they be written off, or their loss would add up.
    #[inline(always)]
    fn has_forgotten(self, unit: Unit, end: Moment, now: Moment) -> bool {
        let meter = self.meter(unit);
        if meter.is_bucket() {
            Bucket(meter).is_full(self.word(unit), now)
        } else {
            end.until(now) >= meter.window_length()
        }
    }

    /// Joins the record's period or starts a new one, and returns the ticks that it has left.
    #[inline(always)]
    fn become_holder(self, longest: u64) -> Option<u16> {
        let (now, tick) = (self.cx.clock.precise(), self.cx.clock.tick().0 as u16);
        let (leases, seen) = (&self.record.leases, self.record.leases.period());
        let end = seen.end(now);
        if seen.holders() != 0 {
            if now < end {
                let ticks = seen.expiry().wrapping_sub(tick);
                let is_open = ticks.wrapping_sub(1) < ticks_in(longest) && end <= self.limit.until;
                return (is_open && seen.holders() < self.most_holders() && leases.join(seen))
                    .then_some(ticks);
            } else if !self.has_forgotten(Unit::Packets, end, now)
                || !self.has_forgotten(Unit::Bytes, end, now)
            {
                return None;
            }
        }
        let life = self.usable_for(Unit::Packets, now).min(self.usable_for(Unit::Bytes, now));
        let life = life.min(now.until(self.limit.until)).min(longest);
        let ticks = ticks_in(life).saturating_sub(MARGIN_TICKS);
        let period = LeasePeriod::new(now.plus(life), tick.wrapping_add(ticks));
        (ticks != 0 && leases.start(seen, period)).then_some(ticks)
    }
}
