//! The four algorithms. Each keeps its state in shared words, takes no lock, and writes nothing
//! when it refuses. All-zero state means "full".

mod bucket;
mod fixed_window;
mod lease;
mod sliding_window;

pub use bucket::Bucket;
use bytemuck::{Pod, Zeroable};
pub use fixed_window::FixedWindow;
pub use lease::{LEASE_LIFE, LeasePeriod, LeaseSize, Leases};
pub use sliding_window::{CellWords, Cells, SlidingWindow};

use crate::hash::mix;

/// A refusal, with the nanoseconds for which the same request will surely be refused again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait(pub u64);

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Algorithm(u8);

impl Algorithm {
    pub const NONE: Self = Self(0);
    pub const TOKEN_BUCKET: Self = Self(1);
    pub const LEAKY_BUCKET: Self = Self(2);
    pub const FIXED_WINDOW: Self = Self(3);
    pub const SLIDING_WINDOW: Self = Self(4);
}

/// What a meter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Packets,
    Bytes,
}

/// One algorithm with its parameters, worked out so that a packet needs no wide division.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Meter {
    /// Buckets: the time that a token costs. Windows: the length of the window, or of a step.
    span: u64,
    /// Buckets: the time that the burst costs.
    depth: u64,
    /// The most tokens that pass at once.
    burst: u64,
    /// Buckets: the rest of `span`, in 2^-32.
    fraction: u32,
    /// Differs between meters that would read the same state differently.
    pub version: u32,
    pub algorithm: Algorithm,
    /// Between nanoseconds and the unit of `span`.
    shift: u8,
    /// Fixed window: the bits of the word that hold the count.
    count_bits: u8,
    /// Buckets: how many ticks of the kernel's clock the burst covers, up to 255.
    burst_ticks: u8,
    pub lease: LeaseSize,
}

impl Meter {
    /// `count` tokens every `period` nanoseconds. Windows ignore `burst`.
    pub fn new(algorithm: Algorithm, count: u64, period: u64, burst: u64, tick: u64) -> Self {
        let (count, period, burst) = (count.max(1), period.max(1), burst.max(1));
        let meter = match algorithm {
            Algorithm::FIXED_WINDOW => FixedWindow::meter(count, period),
            Algorithm::SLIDING_WINDOW => SlidingWindow::meter(count, period),
            _ => Bucket::meter(count, period, burst, tick),
        };
        let parameters = [algorithm.0.into(), meter.span, meter.fraction.into(), meter.burst];
        let hash = parameters.into_iter().fold(meter.shift.into(), |hash, it| mix(hash ^ it));
        Self { algorithm, version: (hash >> 32) as u32, ..meter }
    }

    /// A meter that is not set, and so lets leases of any size be taken beside it.
    pub fn unlimited() -> Self {
        Self { lease: LeaseSize::UNLIMITED, ..Self::zeroed() }
    }

    #[inline(always)]
    pub fn is_set(&self) -> bool {
        self.algorithm != Algorithm::NONE
    }

    #[inline(always)]
    pub fn is_bucket(&self) -> bool {
        self.algorithm.0.wrapping_sub(1) < Algorithm::LEAKY_BUCKET.0
    }

    #[inline(always)]
    pub fn burst(&self) -> u64 {
        self.burst
    }

    /// Nanoseconds after which a window has forgotten a token.
    #[inline(always)]
    pub fn window_length(&self) -> u64 {
        if self.algorithm == Algorithm::SLIDING_WINDOW {
            SlidingWindow(self).length()
        } else {
            self.span + self.span / 512
        }
    }

    /// Nanoseconds after which any state is full again, if no request is above `largest` tokens.
    pub fn longest_refill_time(&self, largest: u32) -> u64 {
        if self.is_bucket() {
            Bucket(self).longest_refill_time(largest)
        } else {
            self.window_length()
        }
    }

    /// Whether a source that is refused for one tick too long loses no tokens by it.
    #[inline(always)]
    pub fn tolerates_a_late_tick(&self) -> bool {
        self.burst_ticks >= 8
    }

    /// A window takes a request that is larger than itself as all that it has, so that no
    /// packet is too large ever to pass.
    #[inline(always)]
    fn within_window(&self, tokens: u32) -> u64 {
        u64::from(tokens).min(self.burst)
    }
}
