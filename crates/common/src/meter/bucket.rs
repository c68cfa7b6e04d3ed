//! Token and leaky buckets, as GCRA: the state is the time at which the bucket is full again.

use bytemuck::Zeroable;

use super::{Algorithm, Instalments, Meter, Wait};
use crate::{
    shared::Word,
    time::{Moment, SECOND},
};

/// Time is kept in 1/256 ns, so that rounding a packet's cost is lost in the noise at any rate.
const FINEST_SHIFT: u8 = 8;
/// Keeps a bucket's depth far below the wrap of its clock.
const DEPTH_BITS: u32 = 60;
/// How far one CPU's idea of the time may lag behind another's. A word further ahead than
/// that is one so old that the clock has wrapped.
const LAG: u64 = 4 * SECOND;
/// From this depth on, one tick is at most 1% of the burst.
const ROUGH_CLOCK_TICKS: u8 = 100;

#[derive(Clone, Copy)]
pub struct Bucket<'a>(pub &'a Meter);

impl Bucket<'_> {
    pub(super) fn meter(count: u64, period: u64, burst: u64, tick: u64) -> Meter {
        let refill = u128::from(burst) * u128::from(period) / u128::from(count);
        let refill_bits = u128::BITS - refill.leading_zeros();
        let shift = (DEPTH_BITS.saturating_sub(refill_bits) as u8).min(FINEST_SHIFT);
        // Rounding down errs in favour of a source that sends at exactly its rate.
        let cost = (u128::from(period) << shift << 32) / u128::from(count);
        let depth = cost.saturating_mul(burst.into()) >> 32;
        let (spare, tick) = (refill - refill / u128::from(burst), tick.max(1));
        let spare = u64::try_from(spare).unwrap_or(u64::MAX);
        Meter {
            span: (cost >> 32) as u64,
            fraction: cost as u32,
            depth: depth.min(1 << DEPTH_BITS) as u64,
            burst,
            shift,
            burst_ticks: (spare / tick).min(255) as u8,
            instalments: Instalments::new(period.div_ceil(count), spare, tick),
            ..Meter::zeroed()
        }
    }

    #[inline(always)]
    pub fn take(self, word: &Word, tokens: u32, now: Moment) -> Result<(), Wait> {
        let cost = self.cost(tokens);
        self.take_below(word, cost, self.tolerance(tokens, cost).ok_or(Wait(SECOND))?, now)
    }

    /// Takes one token, but none of the bucket's lower half.
    #[inline(always)]
    pub fn take_from_upper_half(self, word: &Word, now: Moment) -> Result<(), Wait> {
        let cost = self.cost(1);
        self.take_below(word, cost, (self.0.depth / 2).saturating_sub(cost), now)
    }

    /// Right after a token was taken, takes a batch more if the bucket stays half full.
    /// Returns how many.
    #[inline(always)]
    pub fn take_batch(self, word: &Word, now: Moment) -> u16 {
        let cost = self.cost(self.0.batch.into());
        if self.debt(word.get(), now) + cost > self.0.depth / 2 {
            return 0;
        }
        word.add(cost);
        self.0.batch
    }

    #[inline(always)]
    pub fn refund(self, word: &Word, tokens: u32) {
        word.add(self.cost(tokens).wrapping_neg());
    }

    /// Nanoseconds until one token can be taken from a bucket in the state `seen`.
    #[inline(always)]
    pub fn wait(self, seen: u64, now: Moment) -> u64 {
        let tolerance = self.0.depth.saturating_sub(self.cost(1));
        self.debt(seen, now).saturating_sub(tolerance) >> self.shift()
    }

    /// Takes the meter's instalments, unless the state has moved on from `seen`. Returns the new one.
    #[inline(always)]
    pub fn take_instalments(self, word: &Word, seen: u64) -> Option<u64> {
        let after = seen.wrapping_add(self.cost(self.0.instalments.left().into()));
        word.replace(seen, after).then_some(after)
    }

    /// Gives back the last instalments, if the state is still that `after` they were taken. Once
    /// another CPU has drawn on the bucket, they may be tokens that it would have spilled.
    #[inline(always)]
    pub fn refund_instalments(self, word: &Word, after: u64, unused: u16) {
        word.replace(after, after.wrapping_sub(self.cost(unused.into())));
    }

    /// Whether a time up to a tick early gives the same verdict as the precise one. A full
    /// bucket needs the precise time to start its debt from, and a low one to be refused fairly.
    #[inline(always)]
    pub fn rough_time_will_do(self, word: &Word, tokens: u32, early: Moment) -> bool {
        let debt = self.debt(word.get(), early);
        self.0.burst_ticks >= ROUGH_CLOCK_TICKS
            && debt != 0
            && debt + self.cost(tokens) <= self.0.depth / 2
    }

    #[inline(always)]
    pub fn is_full(self, word: &Word, now: Moment) -> bool {
        self.debt(word.get(), now) == 0
    }

    #[inline(always)]
    pub fn is_nearly_full(self, word: &Word, now: Moment) -> bool {
        self.debt(word.get(), now) <= self.0.depth / 8
    }

    pub fn tokens(self, word: &Word, now: Moment) -> u64 {
        let debt = u128::from(self.debt(word.get(), now));
        let spent = (debt * u128::from(self.0.burst)).div_ceil(self.0.depth.max(1).into());
        self.0.burst.saturating_sub(spent.try_into().unwrap_or(u64::MAX))
    }

    /// Never waits or retries, so no number of CPUs can starve a packet that has a token.
    #[inline(always)]
    fn take_below(self, word: &Word, cost: u64, tolerance: u64, now: Moment) -> Result<(), Wait> {
        let seen = word.get();
        let mut debt = self.debt(seen, now);
        if debt <= tolerance {
            if debt == 0 && word.replace(seen, self.units(now).wrapping_add(cost)) {
                return Ok(());
            }
            // The bucket is in debt, if only since a moment ago, so the cost simply adds up.
            debt = self.debt(word.add(cost), now);
            if debt <= tolerance {
                return Ok(());
            }
            word.add(cost.wrapping_neg());
        }
        Err(Wait((debt - tolerance) >> self.shift()))
    }

    /// The most debt at which a request still passes. A leaky bucket asks for room for one
    /// token only, so that a packet of any size passes and then waits out its length.
    #[inline(always)]
    fn tolerance(self, tokens: u32, cost: u64) -> Option<u64> {
        if self.0.algorithm == Algorithm::LEAKY_BUCKET {
            Some(self.0.depth.saturating_sub(self.cost(1)))
        } else {
            (u64::from(tokens) <= self.0.burst).then(|| self.0.depth.saturating_sub(cost))
        }
    }

    #[inline(always)]
    fn debt(self, word: u64, now: Moment) -> u64 {
        let debt = word.wrapping_sub(self.units(now));
        let overdraft = if self.0.algorithm == Algorithm::LEAKY_BUCKET { 1 << 56 } else { 0 };
        let plausible = self.0.depth + overdraft + (LAG << FINEST_SHIFT);
        if debt > plausible || word == 0 { 0 } else { debt }
    }

    #[inline(always)]
    fn cost(self, tokens: u32) -> u64 {
        let tokens = u64::from(tokens);
        tokens.wrapping_mul(self.0.span).wrapping_add((tokens * u64::from(self.0.fraction)) >> 32)
    }

    #[inline(always)]
    fn units(self, now: Moment) -> u64 {
        now.0 << self.shift()
    }

    #[inline(always)]
    fn shift(self) -> u8 {
        self.0.shift & 63
    }
}
