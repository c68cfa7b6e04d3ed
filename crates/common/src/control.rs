//! The map through which the daemon steers the program.

use bytemuck::{Pod, Zeroable};

use crate::{
    policy::{Bank, CurrentGeneration, Generation, Group, SourceChanges},
    report::Tap,
    shared::{Shared, Word},
    state::SourceKey,
};

#[repr(C)]
#[derive(Zeroable)]
pub struct Control {
    pub generation: CurrentGeneration,
    /// Keys the hashes of the cache and of the records. It is chosen when the maps are created.
    pub seed: Word,
    pub own_ports: Shared<PortRange>,
    _padding: [u64; 5],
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

/// The local ports of connections that this host opens.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct PortRange {
    pub first: u32,
    pub len: u32,
}

impl PortRange {
    #[inline(always)]
    pub fn contains(self, port: u16) -> bool {
        u32::from(port).wrapping_sub(self.first) < self.len
    }
}
