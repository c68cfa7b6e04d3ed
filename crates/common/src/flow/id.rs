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

/// Keyed hashes of a [`Flow`].
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FlowId {
    /// Of the protocol, the remote address and the local port. A server may answer its client from
    /// another address, or to another port.
    pub(super) client: u64,
    /// From the top: hashes of the remote port (8 bits) and of that with the local address (16), the
    /// protocol (8), a hash of the remote address (16), and the local port (16).
    rest: u64,
}

impl Flow {
    /// As the other end sees it.
    #[inline(always)]
    pub fn reversed(self) -> Self {
        let Self { local, remote, local_port, remote_port, protocol } = self;
        Self {
            local: remote,
            remote: local,
            local_port: remote_port,
            remote_port: local_port,
            protocol,
        }
    }

    #[inline(always)]
    pub fn id(&self, seed: u64) -> FlowId {
        let Self { local, remote, local_port, remote_port, protocol } = *self;
        let (peer, protocol, port) =
            (remote.hash_after(seed), u64::from(protocol as u8), u64::from(local_port));
        let of_port = mix(!seed ^ u64::from(remote_port));
        let others = of_port >> 56 << 16 | local.hash_after(of_port) >> 48;
        FlowId {
            client: mix(peer ^ (protocol << 16 | port)),
            rest: others << 40 | protocol << 32 | peer >> 48 << 16 | port,
        }
    }
}

impl FlowId {
    /// Of the whole flow.
    #[inline(always)]
    pub(super) fn hash(self) -> u64 {
        mix(self.client ^ self.rest)
    }

    #[inline(always)]
    pub(super) fn protocol(self) -> u8 {
        (self.rest >> 32) as u8
    }

    /// A hash of the remote port that is never zero.
    #[inline(always)]
    pub(super) fn remote_port_check(self) -> u64 {
        self.rest >> 56 | 0x100
    }

    /// A hash of the remote address.
    #[inline(always)]
    pub fn peer(self) -> u16 {
        (self.rest >> 16) as u16
    }

    #[inline(always)]
    pub(super) fn local_port(self) -> u16 {
        self.rest as u16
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
