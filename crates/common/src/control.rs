//! The map through which the daemon steers the program.

use bytemuck::Zeroable;

use crate::{
    policy::{Bank, CurrentGeneration, Generation, Group, SourceChanges},
    report::Tap,
    shared::Word,
    state::SourceKey,
};

#[repr(C)]
#[derive(Zeroable)]
pub struct Control {
    pub generation: CurrentGeneration,
    /// Keys the hashes of the cache and of the records. It is chosen when the maps are created.
    pub seed: Word,
    _padding: [u64; 6],
    pub changes: SourceChanges,
    pub banks: [Bank; 2],
    pub tap: Tap,
}

impl Control {
    #[inline(always)]
    pub fn bank(&self, generation: Generation) -> &Bank {
        &self.banks[generation.bank()]
    }

    /// Invalidates at least the cached verdicts of this network, in all rules and on all CPUs.
    #[inline(always)]
    pub fn invalidate(&self, network: &SourceKey) {
        match Group::of_network(network.family(), network.address(), network.prefix()) {
            Some(group) => self.changes.invalidate(group),
            None => self.generation.invalidate_all(),
        }
    }
}
