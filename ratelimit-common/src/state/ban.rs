//! Bans. They have a map of their own, keyed without the rule, which no flood can fill.

use bytemuck::{Pod, Zeroable};

use crate::{address::Family, opaque::element, policy::RuleId, shared::Word, time::Moment};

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
    /// By family: a bit for each prefix length in use.
    prefixes: [[Word; 4]; 2],
}

impl BanSummary {
    #[inline(always)]
    pub fn any(&self, now: Moment) -> bool {
        now.0 < self.last_end.get()
    }

    /// The first of the prefix lengths in use that `wanted` accepts.
    #[inline(always)]
    pub fn find_prefix(&self, family: Family, mut wanted: impl FnMut(u8) -> bool) -> Option<u8> {
        let mut from = 0;
        // The verifier needs a count to see that the loop ends.
        for _ in 0..=128 + 3 {
            let rest = element(&self.prefixes[family.index()], from / 64).get() >> (from % 64);
            let prefix = from + rest.trailing_zeros();
            if rest != 0 && wanted(prefix as u8) {
                return Some(prefix as u8);
            }
            from = if rest == 0 { (from | 63) + 1 } else { prefix + 1 };
            if from > 128 {
                break;
            }
        }
        None
    }

    #[inline(always)]
    pub fn include(&self, family: Family, prefix: u8, until: Moment) {
        element(&self.prefixes[family.index()], prefix / 64).set_bit(prefix.into());
        self.last_end.change(|end| (end < until.0).then_some(until.0));
    }
}
