//! One packet's claim on one of a source's meters, whichever its algorithm.

use core::intrinsics::likely;

use bytemuck::TransparentWrapper;
use ratelimit_common::{
    meter::{Algorithm, Bucket, Cells, FixedWindow, Meter, SlidingWindow, Wait},
    shared::Word,
    state::{Kind, SourceKey, Tier},
    time::Moment,
};

use crate::{
    case::Case,
    clock::Clock,
    maps::{self, CELLS},
};

pub struct Charge<'a> {
    pub meter: &'a Meter,
    word: &'a Word,
    claim: Claim,
}

/// Fits a register, because a BPF function takes only five arguments.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
struct Claim {
    tokens: u32,
    in_bytes: u16,
    refund: u16,
}

/// What `charge_window` returns in place of a wait.
const TAKEN: u64 = u64::MAX;

impl<'a> Charge<'a> {
    #[inline(always)]
    pub fn new(meter: &'a Meter, word: &'a Word, cells: Kind, tokens: u32) -> Self {
        let in_bytes = (cells == Kind::ByteCells).into();
        Self { meter, word, claim: Claim { tokens, in_bytes, refund: 0 } }
    }

    #[inline(always)]
    pub fn take(&self, case: &mut Case) -> Result<(), Wait> {
        if !self.meter.is_set() {
            Ok(())
        } else if likely(self.meter.is_bucket()) {
            take_from_bucket(Bucket(self.meter), self.word, self.claim.tokens, &mut case.clock)
        } else {
            case.clock.precise();
            match self.in_window(case, self.claim) {
                TAKEN => Ok(()),
                wait => Err(Wait(wait)),
            }
        }
    }

    #[inline(always)]
    pub fn refund(&self, case: &Case) {
        if self.meter.is_bucket() {
            Bucket(self.meter).refund(self.word, self.claim.tokens);
        } else if self.meter.is_set() {
            self.in_window(case, Claim { refund: 1, ..self.claim });
        }
    }

    #[inline(always)]
    fn in_window(&self, case: &Case, claim: Claim) -> u64 {
        // SAFETY: the pointers are valid for the call.
        unsafe { charge_window(case, self.meter, self.word, bytemuck::cast(claim)) }
    }
}

#[inline(always)]
pub fn take_from_bucket(
    bucket: Bucket,
    word: &Word,
    tokens: u32,
    clock: &mut Clock,
) -> Result<(), Wait> {
    if !bucket.rough_time_will_do(word, tokens, clock.now) {
        clock.precise();
    }
    bucket.take(word, tokens, clock.now)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn charge_window(
    case: *const Case,
    meter: *const Meter,
    word: *const Word,
    claim: u64,
) -> u64 {
    // SAFETY: the verifier lets only null or whole values in.
    let (Some(case), Some(meter), Some(word)) =
        (unsafe { (case.as_ref(), meter.as_ref(), word.as_ref()) })
    else {
        return 0;
    };
    let (claim, now): (Claim, Moment) = (bytemuck::cast(claim), case.clock.now);
    let taken = if meter.algorithm == Algorithm::FIXED_WINDOW {
        if claim.refund != 0 {
            FixedWindow(meter).refund(word, claim.tokens);
            return TAKEN;
        }
        FixedWindow(meter).take(word, claim.tokens, now).map(drop)
    } else {
        let kind = if claim.in_bytes != 0 { Kind::ByteCells } else { Kind::PacketCells };
        let Some(cells) = cells(case.key.of_kind(kind), case.tier()) else {
            return 0;
        };
        if claim.refund != 0 {
            SlidingWindow(meter).refund(cells, claim.tokens, now);
            return TAKEN;
        }
        SlidingWindow(meter).take(cells, claim.tokens, now)
    };
    taken.err().map_or(TAKEN, |Wait(wait)| wait)
}

/// A source's cells follow it out of probation.
#[inline(always)]
fn cells(key: SourceKey, tier: Tier) -> Option<&'static Cells> {
    let table = CELLS.get(tier as u32)?;
    let words = maps::find(table, key).or_else(|| {
        maps::insert(table, key, maps::find(CELLS.get(Tier::Probation as u32)?, key));
        maps::find(table, key)
    });
    words.map(Cells::wrap_ref)
}
