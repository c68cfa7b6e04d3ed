//! Packets on their way from the thread that reads the capture to the one that judges them.

use std::net::IpAddr;

use crate::kernel::Arrival;

const PACKETS: usize = 1024;

#[derive(Default)]
pub struct Batch {
    /// One after the other.
    frames: Vec<u8>,
    /// Each with its source and the length of its frame here, but without the frame.
    packets: Vec<(IpAddr, usize, Arrival<'static>)>,
}

impl Batch {
    pub fn push(&mut self, source: IpAddr, arrival: Arrival) {
        self.frames.extend_from_slice(arrival.frame);
        let Arrival { frame, frame_len, at, own_connection } = arrival;
        self.packets.push((
            source,
            frame.len(),
            Arrival { frame: &[], frame_len, at, own_connection },
        ));
    }

    pub fn is_full(&self) -> bool {
        self.packets.len() >= PACKETS
    }

    pub fn iter(&self) -> impl Iterator<Item = (IpAddr, Arrival<'_>)> {
        let mut rest = &self.frames[..];
        self.packets.iter().map(move |&(source, len, arrival)| {
            let frame;
            (frame, rest) = rest.split_at(len);
            (source, Arrival { frame, ..arrival })
        })
    }
}
