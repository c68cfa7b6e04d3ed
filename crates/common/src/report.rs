//! Events and packet samples, which the program sends to the daemon.

use bytemuck::{Pod, Zeroable};

use crate::{
    meter::Meter,
    outcome::CounterId,
    shared::{Shared, Word},
    state::{BanRecord, SourceKey},
    time::Moment,
};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Event {
    pub ban: BanRecord,
    pub source: SourceKey,
    pub kind: u32,
}

impl Event {
    pub const FLOOD_STARTED: u32 = 0;
    pub const BANNED: u32 = 1;
}

/// Which packets are copied to the tap's ring.
#[repr(C)]
#[derive(Zeroable)]
pub struct Tap {
    /// The daemon keeps moving this forward, so copying stops if it dies.
    pub until: Shared<Moment>,
    /// Passed packets too.
    pub all_packets: Shared<u32>,
    /// Only sources whose [`Tap::source_hash`] has none of these bits.
    pub source_mask: Shared<u32>,
    pub budget: Meter,
    pub spent: Word,
}

impl Tap {
    /// The same for all of an IPv6 /64.
    #[inline(always)]
    pub fn source_hash(source: crate::address::Address) -> u32 {
        (crate::hash::mix(source.high) >> 32) as u32
    }
}

/// The start of one tapped frame.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Sample {
    pub at: Moment,
    pub frame_len: u32,
    pub ifindex: u32,
    pub counter: CounterId,
    pub captured: u16,
    pub raw_ip: u32,
    pub data: [u8; Sample::SNAP_LEN],
}

impl Sample {
    /// Makes a sample and its ring header 512 bytes.
    pub const SNAP_LEN: usize = 480;
}
