//! What is fixed when the program is loaded. The verifier removes the code that these rule out.

use bytemuck::{Pod, Zeroable};

use crate::{outcome::CounterId, shared::Shared, time::Moment};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    pub tick_nanos: u32,
    pub cache_sets_per_cpu: u32,
    pub sieve_lines: u32,
    /// How many records the table of sources takes before it starts to evict.
    pub free_room: u32,
    /// Packets start at the IP header.
    pub raw_ip: u32,
    /// A [`Scene`] stands in for the clock, the frame's length and the socket lookup.
    pub simulated: u32,
}

/// The circumstances of the next simulated packet.
#[repr(C)]
#[derive(Zeroable)]
pub struct Scene {
    pub now: Shared<Moment>,
    pub frame_len: Shared<u32>,
    pub own_connection: Shared<u32>,
    /// Written by the program: where it counted the packet.
    pub counter: Shared<CounterId>,
}
