//! Builds the address tables that `FamilyTable::find` reads.

use std::hash::BuildHasher;

use ratelimit_common::{address::Family, policy::FamilyTable};

/// 2 MiB: a bit for every IPv4 /24, and still mostly in the processor's cache.
const MAX_BITMAP_BITS: u32 = 24;
const MAX_INDEX_BITS: u32 = 20;

/// Takes, in ascending order, the addresses at which the value changes. Addresses are as in
/// `Address::to_bits`, and zero stands for no entry.
pub struct TableBuilder {
    stride: usize,
    points: Vec<u64>,
}

impl TableBuilder {
    pub fn new(family: Family) -> Self {
        let stride = if family == Family::IPV4 { 1 } else { 3 };
        Self { stride, points: vec![0; stride] }
    }

    /// Gives `value` to all addresses from `start` on.
    pub fn set_from(&mut self, start: u128, value: u32) {
        if self.point(self.len() - 1).0 == start {
            self.points.truncate(self.points.len() - self.stride);
        }
        if !self.points.is_empty() && self.point(self.len() - 1).1 == value {
            return;
        }
        let (high, value) = ((start >> 64) as u64, u64::from(value));
        match self.stride {
            1 => self.points.push(high | value),
            _ => self.points.extend([high, start as u64, value]),
        }
    }

    /// Whether the value changes within some /64.
    pub fn splits_ipv6_networks(&self) -> bool {
        (0..self.len()).any(|at| self.point(at).0 as u64 != 0)
    }

    pub fn finish(self, words: &mut Vec<u64>) -> FamilyTable {
        let mut table = FamilyTable { words_per_point: self.stride as u8, ..Default::default() };
        if self.len() == 1 && self.point(0).1 == 0 {
            return table;
        }
        self.write_bitmap(&mut table, words);
        self.write_index(&mut table, words);
        table.points = words.len() as u32;
        words.reserve_exact(self.points.len());
        words.extend(self.points);
        table
    }

    fn write_bitmap(&self, table: &mut FamilyTable, words: &mut Vec<u64>) {
        let (prefix, bits);
        if self.stride == 1 {
            bits = (self.len().ilog2() + 8).min(MAX_BITMAP_BITS);
            prefix = bits;
            table.multiplier = 1 << (64 - bits);
        } else {
            // IPv6 entries crowd a sliver of the space, so their prefixes are hashed: the longest
            // ones of which the entries do not cover too many.
            let covered = |prefix| {
                self.prefixes(prefix).map(|(from, to)| u128::from(to - from) + 1).sum::<u128>()
            };
            let few = 4 * self.len() as u128 + 4096;
            prefix =
                [64, 56, 48, 40, 32, 24].into_iter().find(|&it| covered(it) <= few).unwrap_or(16);
            bits = (covered(prefix).ilog2() + 7).min(MAX_BITMAP_BITS);
            table.multiplier = foldhash::quality::RandomState::default().hash_one(()) | 1;
        }
        (table.prefix_shift, table.bit_shift) = ((64 - prefix) as u8, (64 - bits) as u8);
        table.bitmap = words.len() as u32;
        words.resize(words.len() + (1 << bits) / 64, 0);
        for prefix in self.prefixes(prefix).flat_map(|(from, to)| from..=to) {
            let bit = table.bit(prefix);
            words[table.bitmap as usize + (bit / 64) as usize] |= 1 << (bit % 64);
        }
    }

    fn write_index(&self, table: &mut FamilyTable, words: &mut Vec<u64>) {
        let bits = self.len().ilog2().saturating_sub(2).clamp(1, MAX_INDEX_BITS);
        table.index_shift = (64 - bits) as u8;
        table.index = words.len() as u32;
        let mut at = 0;
        let mut last_point_up_to = |address| {
            while at + 1 < self.len() && self.point(at + 1).0 <= address {
                at += 1;
            }
            at as u64
        };
        words.extend((0..1u128 << bits).map(|top| {
            let start = top << (128 - bits);
            let first = last_point_up_to(start);
            last_point_up_to(start | u128::MAX >> bits) << 32 | first
        }));
    }

    /// The first and last prefix of this length in each range that has a value.
    fn prefixes(&self, length: u32) -> impl Iterator<Item = (u64, u64)> {
        (0..self.len()).filter(|&at| self.point(at).1 != 0).map(move |at| {
            let last = if at + 1 < self.len() { self.point(at + 1).0 - 1 } else { u128::MAX };
            ((self.point(at).0 >> (128 - length)) as u64, (last >> (128 - length)) as u64)
        })
    }

    fn len(&self) -> usize {
        self.points.len() / self.stride
    }

    fn point(&self, at: usize) -> (u128, u32) {
        match self.points[at * self.stride..][..self.stride] {
            [high, low, value] => (u128::from(high) << 64 | u128::from(low), value as u32),
            ref word => (u128::from(word[0] >> 32) << 96, word[0] as u32),
        }
    }
}
