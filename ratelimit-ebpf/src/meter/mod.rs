//! Holds a packet to a rule's limits: the source's own, then its network's, then the total.
//! What a later one refuses is given back to the earlier ones.

mod account;
mod lease;
pub mod shared;
pub mod source;
mod strikes;

use bytemuck::{Pod, Zeroable};
use ratelimit_common::{
    outcome::CounterId,
    state::{EntryIndex, Flags},
};

/// What a visit to a record, or to the policy, comes to. It fits a register.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Judgement {
    pub counter: CounterId,
    /// Its links tell which limits and rules are still to be asked.
    pub flags: Flags,
    _padding: u8,
    /// If there is one, it takes the place of both fields above.
    pub entry: EntryIndex,
}

impl Judgement {
    #[inline(always)]
    pub fn new(counter: CounterId, flags: Flags) -> Self {
        Self { counter, flags, _padding: 0, entry: EntryIndex::NONE }
    }

    #[inline(always)]
    pub fn by(entry: EntryIndex) -> Self {
        Self { entry, ..Self::zeroed() }
    }
}
