//! An immutable map from addresses to numbers, stored in an array of words.
//!
//! A bitmap answers for most addresses that have no entry with one read. The others go through
//! an index of their top bits to a binary search among the points at which the value changes.

use bytemuck::{Pod, Zeroable};

use crate::address::{Address, Family};

/// An array of words that reads as zero past its end.
pub trait Words {
    fn word(&self, at: u32) -> u64;
}

impl Words for [u64] {
    fn word(&self, at: u32) -> u64 {
        self.get(at as usize).copied().unwrap_or(0)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct AddressTable(pub [FamilyTable; 2]);

impl AddressTable {
    #[inline(always)]
    pub fn of(&self, family: Family) -> &FamilyTable {
        &self.0[family.index()]
    }
}

/// Where one family's parts are among the words.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct FamilyTable {
    /// Zero for an empty table.
    pub multiplier: u64,
    pub bitmap: u32,
    /// For each value of the top bits, the first and the last point that can apply.
    pub index: u32,
    /// IPv4: the address above the value, in one word. IPv6: two words of address, then the value.
    pub points: u32,
    pub prefix_shift: u8,
    pub bit_shift: u8,
    pub index_shift: u8,
    pub words_per_point: u8,
}

/// Enough for twice the most entries that lists may have.
const SEARCH_STEPS: usize = 26;

impl FamilyTable {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.multiplier == 0
    }

    /// The bitmap's bit for addresses with these top bits.
    #[inline(always)]
    pub fn bit(&self, prefix: u64) -> u64 {
        prefix.wrapping_mul(self.multiplier) >> (self.bit_shift & 63)
    }

    /// Zero if the address has no entry.
    #[inline(always)]
    pub fn find(&self, words: &(impl Words + ?Sized), address: Address) -> u32 {
        if self.is_empty() {
            return 0;
        }
        let bit = self.bit(address.high >> (self.prefix_shift & 63));
        if words.word(self.bitmap + (bit / 64) as u32) >> (bit % 64) & 1 == 0 {
            return 0;
        }
        let bounds = words.word(self.index + (address.high >> (self.index_shift & 63)) as u32);
        let (mut first, mut last) = (bounds as u32, (bounds >> 32) as u32);
        let stride = u32::from(self.words_per_point);
        // Lets an IPv4 point compare by its address, whatever its value.
        let high = if stride == 1 { address.high | u64::from(u32::MAX) } else { address.high };
        for _ in 0..SEARCH_STEPS {
            if first >= last {
                break;
            }
            let middle = (first + last).div_ceil(2);
            let at = self.points + middle * stride;
            let point = words.word(at);
            if point > high || (point == high && words.word(at + 1) > address.low && stride != 1) {
                last = middle - 1;
            } else {
                first = middle;
            }
        }
        words.word(self.points + first * stride + stride - 1) as u32
    }
}
