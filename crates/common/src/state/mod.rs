//! What the program remembers between packets.

mod admission;
mod ban;
mod cache;
mod key;
mod record;
mod table;

pub use admission::*;
pub use ban::*;
use bytemuck::Zeroable;
pub use cache::*;
pub use key::*;
pub use record::{Record, Retention, Tally};
pub use table::*;

use crate::{
    opaque::element,
    policy::RuleSlot,
    shared::{Shared, Word},
    time::{CoarseMoment, Moment},
};

/// The padding keeps what is only read apart from the cache lines that are written.
#[repr(C)]
#[derive(Zeroable)]
pub struct State {
    pub bans: BanSummary,
    _padding: [u64; 7],
    /// The number of records, by [`Tier`].
    pub records: [Word; 2],
    pub log_budget: Word,
    pub lines_left_out: Word,
    _more_padding: [u64; 4],
    /// By [`Ring`]: the next slot to look at.
    pub hands: [Word; Ring::COUNT.next_power_of_two()],
    pub rules: [RuleState; RuleSlot::COUNT.next_power_of_two() as usize],
}

impl State {
    #[inline(always)]
    pub fn rule(&self, slot: RuleSlot) -> &RuleState {
        element(&self.rules, slot.0)
    }
}

/// What all of a rule's sources share.
#[repr(C)]
#[derive(Zeroable)]
pub struct RuleState {
    /// The budget for new sources counts as exceeded until then.
    pub flood_until: Shared<Moment>,
    pub flood_since: Shared<Moment>,
    /// The table counts as too full for the rule's new sources until then.
    pub table_full_until: Shared<Moment>,
    /// The total counts as reached until then.
    pub surge_until: Shared<Moment>,
    /// When the total last had room to spare, and when it first had.
    pub calm_at: Shared<CoarseMoment>,
    pub first_calm_at: Shared<CoarseMoment>,
    _padding: [u64; 3],
    pub total: Record,
    _total_padding: [u64; 7],
    pub budgets: Budgets,
    /// How many of the records in the table are this rule's.
    pub records: Word,
    /// Drops that hit an established TCP connection, but for those that a cached refusal gave.
    pub established_drops: Word,
    _budgets_padding: [u64; 3],
}

/// The two token buckets that admit new sources.
#[repr(C)]
#[derive(Zeroable)]
pub struct Budgets {
    pub first_try: Word,
    /// For sources that come back, and for urgent packets.
    pub retry: Word,
    version: Shared<u32>,
    _padding: u32,
}

impl Budgets {
    /// Refills both if they were last used under another meter.
    #[inline(always)]
    pub fn restart_for(&self, version: u32) {
        record::restart(&self.version, version, [&self.first_try, &self.retry]);
    }
}

const _: () = assert!(size_of::<RuleState>() == 4 * 64);
const _: () = assert!(core::mem::offset_of!(State, rules) % 64 == 0);
