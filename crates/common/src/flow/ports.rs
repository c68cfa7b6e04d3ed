//! Small arrays that save most packets a lookup in the tables of flows.

use bytemuck::Zeroable;

use super::{
    FlowId, FlowTime,
    table::{MINUTE, SECOND},
};
use crate::{opaque::element, policy::Transport, shared::Shared};

const PORTS: usize = 1 << 16;

/// Until when each local port, and each hash of a remote address, may have a flow of the host's own.
#[repr(C)]
#[derive(Zeroable)]
pub struct OwnFilter {
    /// Those of TCP last for days, so they are apart.
    ports: [[Shared<FlowTime>; PORTS]; 2],
    peers: [Shared<FlowTime>; PORTS],
}

impl OwnFilter {
    #[inline(always)]
    pub fn may_hold_port(&self, protocol: u8, port: u16, now: FlowTime) -> bool {
        now < self.port(protocol, port).get()
    }

    #[inline(always)]
    pub(super) fn may_hold(&self, id: FlowId, now: FlowTime) -> bool {
        self.may_hold_port(id.protocol(), id.local_port(), now)
            && now < element(&self.peers, id.peer()).get()
    }

    #[inline(always)]
    pub(super) fn hold(&self, id: FlowId, until: FlowTime) {
        for time in [self.port(id.protocol(), id.local_port()), element(&self.peers, id.peer())] {
            if time.get() < until {
                // A little longer, so that the next flows need not write.
                time.set(until.plus(8 * SECOND));
            }
        }
    }

    #[inline(always)]
    fn port(&self, protocol: u8, port: u16) -> &Shared<FlowTime> {
        element(&self.ports[usize::from(protocol == Transport::TCP)], port)
    }
}

/// The UDP ports that serve clients.
///
/// A client's datagram must leave a mark, or the answer would look like a request of the host's own.
/// At a *busy* port that would cost each packet a wait for memory. So none is left there, and all
/// that such a port sends counts as an answer.
#[repr(C)]
#[derive(Zeroable)]
pub struct ServedPorts {
    arrivals: [Arrivals; PORTS],
    answered_at: [Shared<FlowTime>; PORTS],
}

#[repr(C)]
#[derive(Zeroable)]
struct Arrivals {
    busy_at: Shared<FlowTime>,
    /// The low bits of a time, and in the low byte the datagrams at that time.
    count: Shared<u32>,
}

impl ServedPorts {
    /// So many datagrams in a quarter of a second make a port busy. To keep a tenth of all ports
    /// busy, a flood must get 140,000 packets a second past the limits.
    const BUSY: u32 = 255;
    const BUSY_FOR: u32 = 4 * SECOND;
    /// Longer, for slow answers.
    const ANSWERS_FOR: u32 = 12 * SECOND;

    #[inline(always)]
    pub fn is_busy(&self, port: u16, now: FlowTime) -> bool {
        now < element(&self.arrivals, port).busy_at.get().plus(Self::BUSY_FOR)
    }

    /// Needs no atomic: a count that is lost makes the port busy a packet later.
    #[inline(always)]
    pub(super) fn count_arrival(&self, port: u16, now: FlowTime) {
        let Arrivals { busy_at, count } = element(&self.arrivals, port);
        let (seen, first) = (count.get(), now.0 << 8);
        let before = if seen & !0xff == first { seen & 0xff } else { 0 };
        if before == Self::BUSY {
            busy_at.update(now);
        } else {
            count.set(first | (before + 1));
        }
    }

    /// Whether it may be answering datagrams that left no mark.
    #[inline(always)]
    pub(super) fn was_busy(&self, port: u16, now: FlowTime) -> bool {
        now < element(&self.arrivals, port).busy_at.get().plus(Self::ANSWERS_FOR)
    }

    /// Has all that the port sends until `end` count as answers. That is at most 8 s from now.
    pub fn assume_answers_until(&self, port: u16, end: FlowTime) {
        let busy_at = &element(&self.arrivals, port).busy_at;
        busy_at.set(busy_at.get().max(FlowTime(end.0.wrapping_sub(Self::ANSWERS_FOR))));
    }

    #[inline(always)]
    pub(super) fn note_answer(&self, port: u16, now: FlowTime) {
        element(&self.answered_at, port).update(now);
    }

    #[inline(always)]
    pub(super) fn has_answered_just_now(&self, port: u16, now: FlowTime) -> bool {
        now == element(&self.answered_at, port).get()
    }

    #[inline(always)]
    pub(super) fn has_answered(&self, port: u16, now: FlowTime) -> bool {
        now < element(&self.answered_at, port).get().plus(3 * MINUTE)
    }
}
