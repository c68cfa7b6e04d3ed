//! What is fixed when the program is loaded. The verifier removes the code that these rule out.

use bytemuck::{Pod, Zeroable};

use crate::{
    flow::Connection,
    outcome::CounterId,
    shared::Shared,
    state::{CacheShape, TableShape},
    time::{Moment, Tick},
};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    pub tick_nanos: u32,
    /// For `FlowTime::of_tick`.
    pub flow_time_scale: u32,
    pub cache: CacheShape,
    pub table: TableShape,
    pub admission_lines: u32,
    /// Packets start at the IP header.
    pub raw_ip: u32,
    /// A [`TestInput`] stands in for the clocks, the CPU and the frame's length.
    pub simulated: u32,
}

/// A simulated packet and its circumstances. The filter sees the first element of the map; the
/// others wait for the batch runner.
#[repr(C)]
#[derive(Zeroable)]
pub struct TestInput {
    pub now: Shared<Moment>,
    pub tick: Shared<Tick>,
    pub cpu: Shared<u32>,
    pub frame_len: Shared<u32>,
    /// Unless it is none, it stands in for the tables of flows.
    pub connection: Shared<Connection>,
    /// Written by the program: where it counted the packet.
    pub counter: Shared<CounterId>,
    /// Zero ends a batch that is not full.
    pub head_len: Shared<u16>,
    /// The start of the frame.
    pub head: [u8; TestInput::LONGEST_HEAD],
}

impl TestInput {
    /// The kernel allows a run 33 tail calls, and a packet that is logged takes two.
    pub const BATCH: u32 = 16;
    /// Fits the one buffer of a test run, and keeps an input within a page.
    pub const LONGEST_HEAD: usize = 3072;
}

/// The slots of the map of programs.
#[repr(u32)]
pub enum Callee {
    Logger,
    /// Only in a simulation.
    Filter,
}
