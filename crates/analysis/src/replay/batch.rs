//! Packets on their way from one thread of the pipeline to the next.

use std::net::IpAddr;

use ratelimit_dataplane::kernel::{Arrival, Connection};

use crate::recording::{ETHERNET_LEN, Received};

const PACKETS: usize = 1024;

#[derive(Default)]
pub struct Batch {
    /// The address that is judged, and the one in the IP header.
    pub sources: Vec<(IpAddr, IpAddr)>,
    /// All frames, back to back.
    frames: Vec<u8>,
    /// Each has an empty `frame`, and comes with the length of its part of `frames`.
    arrivals: Vec<(usize, Arrival<'static>)>,
}

impl Batch {
    pub fn push(&mut self, &Received { at, source, packet, len, reply }: &Received) {
        let frame_len = len.saturating_add(ETHERNET_LEN as u32);
        let connection = if reply { Connection::OWN } else { Connection::NONE };
        let arrival = Arrival { frame: &[], frame_len, at, cpu: 0, connection };
        self.sources.push((source, packet.headers.source));
        self.frames.extend_from_slice(&packet.frame);
        self.arrivals.push((packet.frame.len(), arrival));
    }

    pub fn is_full(&self) -> bool {
        self.arrivals.len() >= PACKETS
    }

    pub fn arrivals(&self) -> Vec<Arrival<'_>> {
        let mut rest = &self.frames[..];
        let whole = |&(len, arrival): &(usize, Arrival)| {
            let frame;
            (frame, rest) = rest.split_at(len);
            Arrival { frame, ..arrival }
        };
        self.arrivals.iter().map(whole).collect()
    }
}
