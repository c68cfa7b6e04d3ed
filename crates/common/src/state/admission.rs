//! The admission filter tells from one cache line that a source surely has no record, so that a
//! flood of forged addresses never reaches the hash map.
//!
//! A line holds two filters. *Known* is a Bloom filter of the sources in the main table. A source
//! stays in it for the rest of its [`Epoch`] and all of the next. *Recent* is a first-in, first-out
//! list of fingerprints of the sources that were refused or put on probation.

use bytemuck::Zeroable;

use super::RecordId;
use crate::{opaque::element, shared::Word, time::Epoch};

/// A word of *known* holds, from the top: its epoch, the bits of the epoch before, and its own bits.
const GENERATION_BITS: u32 = 28;
const GENERATION: u64 = (1 << GENERATION_BITS) - 1;

/// Seven fingerprints of nine bits mistake 1.4% of new sources for sources that came back.
const PRINT_BITS: u32 = 9;
const PRINTS: u64 = u64::MAX >> 1;
const EACH_PRINT: u64 = PRINTS / ((1 << PRINT_BITS) - 1);

#[repr(C)]
#[derive(Zeroable)]
pub struct AdmissionLine([Word; 8]);

/// One source's view of its line. The id's high half has chosen the line.
pub struct AdmissionFilter<'a> {
    pub line: &'a AdmissionLine,
    pub id: RecordId,
}

impl AdmissionFilter<'_> {
    #[inline(always)]
    pub fn is_known(&self, epoch: Epoch) -> bool {
        let (word, bits) = self.known();
        let seen = aged(word.get(), epoch);
        seen & bits == bits || seen >> GENERATION_BITS & bits == bits
    }

    #[inline(always)]
    pub fn mark_known(&self, epoch: Epoch) {
        let (word, bits) = self.known();
        word.change(|seen| Some(aged(seen, epoch) | bits));
    }

    #[inline(always)]
    pub fn is_recent(&self) -> bool {
        let (word, print) = self.recent();
        let differences = word.get() ^ (print * EACH_PRINT);
        differences.wrapping_sub(EACH_PRINT) & !differences & EACH_PRINT << (PRINT_BITS - 1) != 0
    }

    /// Needs no atomic: a mark that is lost to another CPU costs its source one more try.
    #[inline(always)]
    pub fn mark_recent(&self) {
        let (word, print) = self.recent();
        let seen = word.get();
        if seen % (1 << PRINT_BITS) != print {
            word.set((seen << PRINT_BITS | print) & PRINTS);
        }
    }

    #[inline(always)]
    fn known(&self) -> (&Word, u64) {
        let bit = |from: u32| 1 << (((self.id.0 >> from & 0xff) * u64::from(GENERATION_BITS)) >> 8);
        (&self.line.0[(self.id.0 & 1) as usize], bit(1) | bit(9) | bit(17))
    }

    #[inline(always)]
    fn recent(&self) -> (&Word, u64) {
        let word = 2 + (((self.id.0 >> 25 & 0xff) * 6) >> 8);
        (element(&self.line.0, word), (self.id.0 >> 33) % (1 << PRINT_BITS))
    }
}

/// A known word as it stands in `epoch`. One that another CPU has already moved on stays as it is.
#[inline(always)]
fn aged(word: u64, epoch: Epoch) -> u64 {
    let label = u64::from(epoch.0) << (2 * GENERATION_BITS);
    match epoch.0.wrapping_sub((word >> (2 * GENERATION_BITS)) as u8) {
        0 | u8::MAX => word,
        1 => label | (word & GENERATION) << GENERATION_BITS,
        _ => label,
    }
}
