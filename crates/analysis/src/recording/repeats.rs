//! A capture of several interfaces shows a packet again on each bond, VLAN or bridge above the
//! one that it came in on.

use std::{hash::BuildHasher, time::Duration};

use foldhash::fast::FixedState;

use super::{link::Direction, packet::Packet};

const REMEMBERED: usize = 256;
const WITHIN: Duration = Duration::from_millis(1);

pub struct Repeats(Vec<Option<Sighting>>);

#[derive(Clone, Copy)]
struct Sighting {
    hash: u64,
    interface: u64,
    at: Duration,
}

impl Repeats {
    pub fn new() -> Self {
        Self(vec![None; REMEMBERED])
    }

    pub fn is_repeat(&mut self, packet: &Packet, interface: u64, at: Duration) -> bool {
        // A VLAN tag takes some of a short snapshot, so only the start is sure to be the same.
        let start = packet.ip().get(..packet.headers.len as usize).unwrap_or(packet.ip());
        let hash = FixedState::default().hash_one((start, packet.direction == Direction::Out));
        let slot = &mut self.0[hash as usize % REMEMBERED];
        let repeat = slot.is_some_and(|first| {
            first.hash == hash && first.interface != interface && first.at.abs_diff(at) < WITHIN
        });
        if !repeat {
            *slot = Some(Sighting { hash, interface, at });
        }
        repeat
    }
}
