//! A window that moves in steps of a tenth. Any interval of its length touches at most eleven
//! steps, so the current step and the ten before it may hold the count between them.

use bytemuck::{TransparentWrapper, Zeroable};

use super::{Meter, Wait};
use crate::{opaque::opaque, shared::Word, time::Moment};

const STEPS: u64 = 10;
const CELLS: usize = STEPS as usize + 1;
/// A cell's low bits count tokens; the rest name its step.
const COUNT_BITS: u32 = 40;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;

pub type CellWords = [Word; CELLS];

#[repr(transparent)]
#[derive(Zeroable, TransparentWrapper)]
pub struct Cells(pub CellWords);

#[derive(Clone, Copy)]
pub struct SlidingWindow<'a>(pub &'a Meter);

impl SlidingWindow<'_> {
    pub(super) fn meter(count: u64, period: u64) -> Meter {
        Meter { span: period.div_ceil(STEPS), burst: count, ..Meter::zeroed() }
    }

    #[inline(always)]
    pub fn take(self, cells: &Cells, tokens: u32, now: Moment) -> Result<(), Wait> {
        let wanted = self.0.within_window(tokens);
        let (cell, label) = self.current(cells, now);
        if self.used(cells, label) + wanted > self.0.burst {
            return Err(Wait(self.time_left_in_step(now)));
        }
        let added = cell.change(|seen| {
            let count = if is_recent(seen, label) { seen } else { label };
            ((count & COUNT_MASK) + wanted <= self.0.burst).then_some(count + wanted)
        });
        if !added {
            return Err(Wait(0));
        }
        // Two CPUs on either side of a step add to different cells. At least one sees both here.
        if self.used(cells, label) > self.0.burst {
            self.refund(cells, tokens, now);
            return Err(Wait(0));
        }
        Ok(())
    }

    /// Does nothing if the step of `taken_at` has left the window.
    #[inline(always)]
    pub fn refund(self, cells: &Cells, tokens: u32, taken_at: Moment) {
        let (tokens, (cell, label)) = (self.0.within_window(tokens), self.current(cells, taken_at));
        cell.change(|seen| {
            (seen & !COUNT_MASK == label && seen & COUNT_MASK >= tokens).then(|| seen - tokens)
        });
    }

    #[inline(always)]
    pub fn time_left_in_step(self, now: Moment) -> u64 {
        self.step() - now.0 % self.step()
    }

    /// Nanoseconds for which a token counts, at most.
    #[inline(always)]
    pub(super) fn length(self) -> u64 {
        self.step() * CELLS as u64
    }

    pub fn tokens(self, cells: &Cells, now: Moment) -> u64 {
        self.0.burst.saturating_sub(self.used(cells, self.current(cells, now).1))
    }

    /// This step's cell and label. The version in the label makes another limit's cells look old.
    #[inline(always)]
    fn current(self, cells: &Cells, now: Moment) -> (&Word, u64) {
        let step = now.0 / self.step();
        // The verifier knows nothing about a remainder, and the compiler must not either.
        let at = opaque(step % CELLS as u64) as usize;
        (&cells.0[at.min(CELLS - 1)], step.wrapping_add(self.0.version.into()) << COUNT_BITS)
    }

    /// Free of branches, which would multiply the verifier's work for each cell.
    #[inline(always)]
    fn used(self, cells: &Cells, label: u64) -> u64 {
        let mut used = 0;
        // Unrolled, the loop would need more stack than is left.
        let mut at = 0;
        while let Some(cell) = cells.0.get(at) {
            at = opaque(at as u64 + 1) as usize;
            let seen = cell.get();
            let recent = (age(seen, label).wrapping_sub(2 * STEPS + 1) as i64 >> 63) as u64;
            used += seen & COUNT_MASK & opaque(recent);
        }
        used
    }

    #[inline(always)]
    fn step(self) -> u64 {
        self.0.span.max(1)
    }
}

/// Steps from a cell to ten steps after `label`: a CPU whose time lags counts newer cells too.
#[inline(always)]
fn age(cell: u64, label: u64) -> u64 {
    label.wrapping_add(STEPS << COUNT_BITS).wrapping_sub(cell & !COUNT_MASK) >> COUNT_BITS
}

#[inline(always)]
fn is_recent(cell: u64, label: u64) -> bool {
    cell & COUNT_MASK != 0 && age(cell, label) <= 2 * STEPS
}
