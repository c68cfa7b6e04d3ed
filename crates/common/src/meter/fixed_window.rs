//! A window that opens with the first packet. One word holds its end and what it has let through.

use bytemuck::Zeroable;

use super::{Meter, Wait};
use crate::{shared::Word, time::Moment};

/// Where the word has room, its clock wraps only after 2^24 windows.
const WRAP_BITS: u32 = 24;
/// However large the count, a window's end is kept to a thousandth of its length.
const MIN_RESOLUTION_BITS: u32 = 11;

#[derive(Clone, Copy)]
pub struct FixedWindow<'a>(pub &'a Meter);

impl FixedWindow<'_> {
    pub(super) fn meter(count: u64, period: u64) -> Meter {
        let count_bits = count.ilog2() + 1;
        let resolution = (64 - count_bits).saturating_sub(WRAP_BITS).max(MIN_RESOLUTION_BITS);
        let shift = (period.ilog2() + 1).saturating_sub(resolution);
        Meter {
            span: period,
            burst: count,
            shift: shift as u8,
            count_bits: count_bits as u8,
            ..Meter::zeroed()
        }
    }

    /// Returns how many tokens the window has left.
    #[inline(always)]
    pub fn take(self, word: &Word, tokens: u32, now: Moment) -> Result<u64, Wait> {
        let tokens = self.0.within_window(tokens);
        let (mut left, mut wait) = (0, 0);
        let taken = word.change(|seen| {
            let Some(units) = self.units_to_end(seen, now) else {
                left = self.0.burst - tokens;
                let end = (now.0.wrapping_add(self.0.span - 1) >> self.shift()) + 1;
                return Some(end << self.count_bits() | tokens);
            };
            wait = (units - 1) << self.shift();
            left = self.0.burst.checked_sub(self.used(seen) + tokens)?;
            wait = 0;
            Some(seen + tokens)
        });
        if taken { Ok(left) } else { Err(Wait(wait)) }
    }

    /// Does nothing if another window has opened since `taken_at`.
    #[inline(always)]
    pub fn refund(self, word: &Word, tokens: u32, taken_at: Moment) {
        let (tokens, length) = (self.0.within_window(tokens), (self.0.span >> self.shift()) + 2);
        word.change(|seen| {
            let is_same = self.units_to_end(seen, taken_at)? <= length;
            (is_same && self.used(seen) >= tokens).then(|| seen - tokens)
        });
    }

    /// Nanoseconds for which the open window surely lasts; `None` if no window is open.
    #[inline(always)]
    pub fn time_left(self, word: &Word, now: Moment) -> Option<u64> {
        Some((self.units_to_end(word.get(), now)? - 1) << self.shift())
    }

    #[inline(always)]
    pub fn tokens(self, word: &Word, now: Moment) -> u64 {
        let seen = word.get();
        self.0.burst.saturating_sub(self.units_to_end(seen, now).map_or(0, |_| self.used(seen)))
    }

    /// `None` if no window is open.
    #[inline(always)]
    fn units_to_end(self, word: u64, now: Moment) -> Option<u64> {
        let bits = self.count_bits();
        let units = word.wrapping_sub(now.0 >> self.shift() << bits) >> bits;
        // A CPU whose time lags sees the end more than one window away.
        let plausible = (self.0.span >> self.shift()) * 16;
        (self.used(word) != 0 && units.wrapping_sub(1) < plausible).then_some(units)
    }

    #[inline(always)]
    fn used(self, word: u64) -> u64 {
        word & !(u64::MAX << self.count_bits())
    }

    #[inline(always)]
    fn shift(self) -> u8 {
        self.0.shift & 63
    }

    #[inline(always)]
    fn count_bits(self) -> u8 {
        self.0.count_bits & 63
    }
}
