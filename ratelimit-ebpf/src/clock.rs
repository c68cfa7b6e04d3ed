//! Time. Jiffies cost nothing to read; the precise clock costs more than a cached drop.

use aya_ebpf::helpers::{bpf_jiffies64, bpf_ktime_get_ns};
use ratelimit_common::time::{Moment, Tick};

use crate::maps::{self, setting};

#[inline(always)]
pub fn tick() -> Tick {
    let ticks = match maps::scene() {
        Some(scene) => scene.now.get().0 / u64::from(tick_nanos()),
        // SAFETY: the helper has no arguments and cannot fail.
        None => unsafe { bpf_jiffies64() },
    };
    Tick(ticks as u32)
}

#[inline(always)]
pub fn tick_nanos() -> u32 {
    // Never zero, so that dividing by it cannot panic.
    setting!(tick_nanos) | 1
}

#[inline(always)]
pub fn precise() -> Moment {
    match maps::scene() {
        Some(scene) => scene.now.get(),
        // SAFETY: the helper has no arguments and cannot fail.
        None => Moment(unsafe { bpf_ktime_get_ns() }),
    }
}

/// A packet's time: that of this CPU's first reading in the same tick, until somebody needs better.
#[repr(C)]
pub struct Clock {
    pub now: Moment,
    pub tick_start: Moment,
    pub tick: Tick,
    /// How often a flooder has come to its record for a token in this tick.
    pub renewals: u32,
    is_precise: u32,
}

impl Clock {
    #[inline(always)]
    pub fn start(&mut self) {
        let tick = tick();
        self.is_precise = 0;
        if core::intrinsics::unlikely(self.tick != tick) || maps::scene().is_some() {
            self.renewals *= u32::from(self.tick == tick);
            self.tick = tick;
            self.tick_start = self.precise();
        }
        self.now = self.tick_start;
    }

    #[inline(always)]
    pub fn precise(&mut self) -> Moment {
        if self.is_precise == 0 {
            self.now = precise();
            self.is_precise = 1;
        }
        self.now
    }
}
