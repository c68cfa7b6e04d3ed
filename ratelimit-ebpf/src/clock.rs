//! Time. Jiffies cost nothing to read; the precise clock costs more than two cached verdicts.

use core::intrinsics::{likely, unlikely};

use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_jiffies64, bpf_ktime_get_ns};
use ratelimit_common::{
    meter::LEASE_LIFE,
    shared::Shared,
    time::{CoarseMoment, MILLISECOND, Moment, Tick},
};

use crate::maps::{self, setting};

#[inline(always)]
pub fn cpu_and_tick() -> (u32, Tick) {
    match maps::test_input() {
        Some(input) => (input.cpu.get(), input.tick.get()),
        // SAFETY: the helpers have no arguments and cannot fail.
        None => unsafe { (bpf_get_smp_processor_id(), Tick(bpf_jiffies64())) },
    }
}

#[inline(always)]
pub fn read() -> Moment {
    match maps::test_input() {
        Some(input) => input.now.get(),
        // SAFETY: the helper has no arguments and cannot fail.
        None => Moment(unsafe { bpf_ktime_get_ns() }),
    }
}

#[inline(always)]
pub fn tick_nanos() -> u32 {
    // Never zero, so that dividing by it cannot panic.
    setting!(tick_nanos).max(1)
}

/// Whole ticks in `nanos`, up to those of a lease's life.
#[inline(always)]
pub fn ticks_in(nanos: u64) -> u16 {
    // Halved, because dividing 32 bits is much faster on older processors.
    const { assert!(LEASE_LIFE / 2 <= u32::MAX as u64) };
    ((nanos.min(LEASE_LIFE) / 2) as u32 / tick_nanos().div_ceil(2).max(1)) as u16
}

/// One CPU's latest reading of the precise clock. It is renewed in each tick, and when a verdict
/// depends on it.
#[repr(C)]
pub struct Clock {
    reading: Shared<Moment>,
    tick: Shared<Tick>,
    /// The reading was taken for the current packet.
    is_precise: Shared<u64>,
}

impl Clock {
    /// Several ticks, because jiffies can stall in a virtual machine.
    const GREATEST_AGE: u64 = 100 * MILLISECOND;

    #[inline(always)]
    pub fn start_packet(&self, tick: Tick) {
        self.is_precise.set(0);
        if unlikely(self.tick.get() != tick) {
            self.tick.set(tick);
            self.precise();
        }
    }

    #[inline(always)]
    pub fn tick(&self) -> Tick {
        self.tick.get()
    }

    /// Up to a tick early.
    #[inline(always)]
    pub fn now(&self) -> Moment {
        self.reading.get()
    }

    #[inline(always)]
    pub fn coarse(&self) -> CoarseMoment {
        CoarseMoment::at(self.now())
    }

    #[inline(always)]
    pub fn is_precise(&self) -> bool {
        self.is_precise.get() != 0
    }

    #[inline(always)]
    pub fn precise(&self) -> Moment {
        if !self.is_precise() {
            self.reading.set(read());
            self.is_precise.set(1);
        }
        self.now()
    }

    /// Exact, but reads the clock only if `moment` is near.
    #[inline(always)]
    pub fn has_passed(&self, moment: Moment) -> bool {
        if likely(moment.0.wrapping_sub(self.now().0) > Self::GREATEST_AGE) {
            moment <= self.now()
        } else {
            moment <= self.precise()
        }
    }
}
