//! Token and leaky buckets, as GCRA: the state is the time at which the bucket is full again.

use bytemuck::Zeroable;

use super::{Algorithm, Meter, Wait};
use crate::{
    shared::Word,
    time::{Moment, SECOND},
};

/// Time is kept in 1/256 ns, so that rounding a packet's cost is negligible at any rate.
const FINEST_SHIFT: u8 = 8;
/// Keeps a bucket's depth far below the wrap of its clock.
const DEPTH_BITS: u32 = 60;
/// How far one CPU's idea of the time may lag behind another's. A word further ahead than
/// that is one so old that the clock has wrapped.
const LAG: u64 = 4 * SECOND;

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
            ..Meter::zeroed()
        }
    }

    #[inline(always)]
    pub fn take(self, word: &Word, tokens: u32, now: Moment) -> Result<(), Wait> {
        let cost = self.cost(tokens);
        self.take_below(word, cost, self.tolerance(tokens, cost).ok_or(Wait(SECOND))?, now)
    }

    /// Takes tokens only if the bucket stays half full.
    #[inline(always)]
    pub fn take_from_upper_half(self, word: &Word, tokens: u32, now: Moment) -> Result<(), Wait> {
        let cost = self.cost(tokens);
        let tolerance = self.tolerance(tokens, cost).ok_or(Wait(SECOND))?;
        self.take_below(word, cost, tolerance.min((self.0.depth / 2).saturating_sub(cost)), now)
    }

    #[inline(always)]
    pub fn refund(self, word: &Word, tokens: u32) {
        word.subtract(self.cost(tokens));
    }

    /// Nanoseconds until one token can be taken.
    #[inline(always)]
    pub fn wait(self, word: &Word, now: Moment) -> u64 {
        let tolerance = self.0.depth.saturating_sub(self.cost(1));
        self.debt(word.get(), now).saturating_sub(tolerance) >> self.shift()
    }

    /// Nanoseconds until the bucket is full.
    #[inline(always)]
    pub fn refill_time(self, word: &Word, now: Moment) -> u64 {
        self.debt(word.get(), now) >> self.shift()
    }

    /// Whether the request passes at `early`, a time up to a tick before its own, and may be charged
    /// at that time to save reading the clock. This lets a tick's tokens too many through, or only
    /// one request for each CPU if the bucket is full. Either must be within 1% of the burst.
    #[inline(always)]
    pub fn passes_at_early_time(self, word: &Word, tokens: u32, early: Moment) -> bool {
        let debt = self.debt(word.get(), early);
        if debt == 0 && self.0.burst >= 100 * u64::from(tokens) {
            return true;
        }
        self.0.burst_ticks >= 100 && debt + self.cost(tokens) <= self.0.depth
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
            word.subtract(cost);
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

    /// The longest that [`Self::refill_time`] can be, if no request is above `largest` tokens.
    pub(super) fn longest_refill_time(self, largest: u32) -> u64 {
        let overdraft = if self.0.algorithm == Algorithm::LEAKY_BUCKET { largest } else { 0 };
        self.0.depth.saturating_add(self.cost(overdraft)) >> self.shift()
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
