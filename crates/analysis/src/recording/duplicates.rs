//! Finds duplicates. A capture on several interfaces shows a packet again on each bond, VLAN or
//! bridge that it passes.

use std::{hash::BuildHasher, time::Duration};

use foldhash::fast::FixedState;

use super::{link::Direction, packet::CapturedPacket};

const REMEMBERED: usize = 256;
const WITHIN: Duration = Duration::from_millis(1);

pub struct Duplicates(Vec<Option<Seen>>);

#[derive(Clone, Copy)]
struct Seen {
    hash: u64,
    interface: u64,
    at: Duration,
}

impl Duplicates {
    pub fn new() -> Self {
        Self(vec![None; REMEMBERED])
    }

    pub fn is_duplicate(&mut self, packet: &CapturedPacket, interface: u64, at: Duration) -> bool {
        // With a short snap length, a VLAN tag cuts off more of the payload. So only the headers
        // are compared.
        let start = packet.ip().get(..packet.headers.len as usize).unwrap_or(packet.ip());
        let hash = FixedState::default().hash_one((start, packet.direction == Direction::Out));
        let slot = &mut self.0[hash as usize % REMEMBERED];
        let repeat = slot.is_some_and(|first| {
            first.hash == hash && first.interface != interface && first.at.abs_diff(at) < WITHIN
        });
        if !repeat {
            *slot = Some(Seen { hash, interface, at });
        }
        repeat
    }
}
