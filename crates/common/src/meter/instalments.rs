//! Tokens that a CPU has taken before they are due, and hands out on time from its verdict cache.
//! That spares it all but one visit a second to the record of each flooder.

use bytemuck::{Pod, Zeroable};

use crate::time::SECOND;

/// How many are left, over the time between two in eighths of a tick. 15 bits.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Instalments(pub(crate) u16);

const SPACING_BITS: u32 = 11;
const MOST: u64 = 15;

impl Instalments {
    pub const NONE: Self = Self(0);
    /// Added to the wait for the first, so that no rounding lets one out early.
    pub const MARGIN_TICKS: u8 = 3;

    /// Up to a second's worth of tokens that are `token` nanoseconds apart. Each may be handed out
    /// a turn late, so the bucket must have that much room to `spare`, and more for the rounding.
    pub(super) fn new(token: u64, spare: u64, tick: u64) -> Self {
        let spacing = token.saturating_mul(8).div_ceil(tick);
        let count = (SECOND / token.max(1)).saturating_sub(1).min(MOST);
        let fits = (8..1 << SPACING_BITS).contains(&spacing) && spare >= token + 8 * tick;
        if fits && count > 0 { Self((count << SPACING_BITS | spacing) as u16) } else { Self::NONE }
    }

    #[inline(always)]
    pub fn left(self) -> u16 {
        self.0 >> SPACING_BITS
    }

    /// The ticks from the next one to whatever follows it, and those that then remain.
    #[inline(always)]
    pub fn split_first(self) -> Option<(u32, Self)> {
        let rest = Self(self.0.checked_sub(1 << SPACING_BITS)?);
        Some((self.ticks().wrapping_sub(rest.ticks()), rest))
    }

    #[inline(always)]
    fn ticks(self) -> u32 {
        u32::from(self.left()) * (u32::from(self.0) % (1 << SPACING_BITS)) / 8
    }
}
