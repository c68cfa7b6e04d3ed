//! Bans. They have a map of their own, keyed without the rule, which no flood can fill.

use bytemuck::{Pod, Zeroable};

use crate::{address::Family, policy::RuleId, shared::Word, time::Moment};

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct BanRecord {
    pub until: Moment,
    pub rule: RuleId,
    /// Made in a dry run, and void outside one.
    pub dry_run: u32,
}

impl BanRecord {
    #[inline(always)]
    pub fn applies(&self, now: Moment, dry_run: bool) -> bool {
        now < self.until && (dry_run || self.dry_run == 0)
    }
}

/// Spares packets the lookup while nobody is banned, and tells which prefixes to look up.
#[repr(C)]
#[derive(Zeroable)]
pub struct BanSummary {
    last_end: Word,
    /// By family: a byte for each prefix length in use, holding one more than the length.
    prefixes: [Word; 2],
}

impl BanSummary {
    pub const MAX_PREFIXES: usize = 8;

    #[inline(always)]
    pub fn any(&self, now: Moment) -> bool {
        now.0 < self.last_end.get()
    }

    #[inline(always)]
    pub fn prefixes(&self, family: Family) -> Prefixes {
        Prefixes(self.prefixes[family.index()].get())
    }

    #[inline(always)]
    pub fn include(&self, family: Family, prefix: u8, until: Moment) {
        self.prefixes[family.index()].change(|packed| {
            // The same search for a byte as `Prefixes` would make, without a loop for the verifier.
            const ONES: u64 = u64::MAX / 255;
            let byte = u64::from(prefix) + 1;
            let differences = packed ^ byte.wrapping_mul(ONES);
            let present = differences.wrapping_sub(ONES) & !differences & ONES << 7 != 0;
            (!present).then_some(packed << 8 | byte)
        });
        self.last_end.change(|end| (end < until.0).then_some(until.0));
    }
}

pub struct Prefixes(u64);

impl Iterator for Prefixes {
    type Item = u8;

    #[inline(always)]
    fn next(&mut self) -> Option<u8> {
        let prefix = (self.0 as u8).checked_sub(1)?;
        self.0 >>= 8;
        Some(prefix)
    }
}
