//! What the program remembers between packets.

mod ban;
mod cache;
mod listeners;
mod peers;
mod record;
mod sieve;

pub use ban::*;
use bytemuck::Zeroable;
pub use cache::*;
pub use listeners::*;
pub use peers::*;
pub use record::*;
pub use sieve::*;

use crate::{
    opaque::element,
    policy::RuleSlot,
    shared::{Shared, Word},
    time::Moment,
};

#[repr(C)]
#[derive(Zeroable)]
pub struct State {
    pub sieve_seed: Word,
    pub bans: BanSummary,
    /// Keeps what every packet reads apart from what some write.
    _line: [u64; 6],
    /// By tier: records put in the table and not taken out, evictions aside.
    pub inserted: [Word; 2],
    pub eviction_budgets: [Word; 2],
    pub log_budget: Word,
    pub lines_left_out: Word,
    _rest_of_line: [u64; 2],
    pub rules: [RuleState; RuleSlot::COUNT.next_power_of_two() as usize],
    pub peers: Peers,
    pub listeners: Listeners,
}

impl State {
    #[inline(always)]
    pub fn rule(&self, slot: RuleSlot) -> &RuleState {
        element(&self.rules, slot.0)
    }
}

/// What all of a rule's sources share, a cache line for each rate of change.
#[repr(C)]
#[derive(Zeroable)]
pub struct RuleState {
    /// The budget for new sources counts as exceeded until then.
    pub flood_until: Shared<Moment>,
    pub flood_since: Shared<Moment>,
    /// The total counts as reached until then.
    pub surge_until: Shared<Moment>,
    /// When the total last had room to spare, and when it first had.
    pub calm_at: Shared<Birth>,
    pub first_calm_at: Shared<Birth>,
    _line: [u64; 4],
    pub total: Buckets,
    _total_line: [u64; 5],
    /// The budgets for new sources and for those that try again.
    pub newcomers: Buckets,
    _newcomers_line: [u64; 5],
}

const _: () = assert!(size_of::<RuleState>() == 3 * 64);
const _: () = assert!(core::mem::offset_of!(State, rules) == 3 * 64);
