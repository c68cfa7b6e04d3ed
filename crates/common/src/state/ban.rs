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

/// Saves the lookup while nobody is banned, and tells which prefix lengths to look up.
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

    /// Whether a ban may be for less than a whole /64.
    pub fn splits_ipv6_networks(&self, now: Moment) -> bool {
        self.any(now) && self.next_prefix(Family::IPV6, 65).is_some()
    }

    /// The least prefix length in use, from `from` on.
    #[inline(always)]
    pub fn next_prefix(&self, family: Family, from: u32) -> Option<u32> {
        let words = &self.prefixes[family.index()];
        let (mut word, mut rest) =
            (from / 64, element(words, from / 64).get() >> (from % 64) << (from % 64));
        for later in 1..3 {
            if rest == 0 && word < later {
                (word, rest) = (later, words[later as usize].get());
            }
        }
        (rest != 0).then(|| word * 64 + rest.trailing_zeros())
    }

    #[inline(always)]
    pub fn include(&self, family: Family, prefix: u8, until: Moment) {
        element(&self.prefixes[family.index()], prefix / 64).set_bit(prefix.into());
        self.last_end.change(|end| (end < until.0).then_some(until.0));
    }
}
