//! What tells flows apart, and their clock.

use bytemuck::{Pod, Zeroable};

use crate::{
    address::Address,
    hash::mix,
    time::{Moment, SECOND, Tick},
};

/// As on the wire, so after NAT. A ping's identifier stands in for the local port.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Flow {
    pub local: Address,
    pub remote: Address,
    pub local_port: u16,
    pub remote_port: u16,
    pub protocol: u32,
}

/// A keyed hash of all of a [`Flow`] but its remote port. With the rest it fits two registers.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FlowId {
    pub ends: u64,
    pub local_port: u16,
    pub remote_port: u16,
    /// A hash of the remote address.
    pub peer: u16,
    pub protocol: u16,
}

impl Flow {
    #[inline(always)]
    pub fn id(&self, seed: u64) -> FlowId {
        let Self { local, remote, local_port, remote_port, protocol } = *self;
        let peer = remote.hash_after(seed);
        let ends = mix(local.hash_after(peer) ^ u64::from(protocol << 16 | u32::from(local_port)));
        FlowId {
            ends,
            local_port,
            remote_port,
            peer: (peer >> 48) as u16,
            protocol: protocol as u16,
        }
    }
}

impl FlowId {
    /// A hash of the whole flow.
    #[inline(always)]
    pub fn hash(self) -> u64 {
        mix(self.ends ^ (1 << 16 | u64::from(self.remote_port)))
    }
}

/// Quarters of a second, from an arbitrary origin. They last for 34 years.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct FlowTime(pub u32);

impl FlowTime {
    pub const PER_SECOND: u32 = 4;
    const NANOS: u64 = SECOND / Self::PER_SECOND as u64;
    /// So that a time which was never set is long ago.
    const ORIGIN: u32 = 1 << 16;

    /// For [`Self::of_tick`].
    pub fn scale(tick_nanos: u64) -> u32 {
        ((tick_nanos << 20) / Self::NANOS) as u32
    }

    #[inline(always)]
    pub fn of_tick(tick: Tick, scale: u32) -> Self {
        Self(((tick.0.wrapping_mul(scale.into()) >> 20) as u32).wrapping_add(Self::ORIGIN))
    }

    /// Not comparable with the times of ticks.
    pub fn of_moment(moment: Moment) -> Self {
        Self(((moment.0 / Self::NANOS) as u32).wrapping_add(Self::ORIGIN))
    }

    #[inline(always)]
    pub fn plus(self, quarters: u32) -> Self {
        Self(self.0.wrapping_add(quarters))
    }
}
