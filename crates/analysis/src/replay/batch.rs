//! Packets on their way from one thread of the pipeline to the next.

use std::net::IpAddr;

use anyhow::Result;
use ratelimit_common::flow::Flow;
use ratelimit_dataplane::kernel::{Arrival, Judgement, Simulation};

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
    /// The positions of the ICMP errors that quote a real flow, and those flows.
    quoted: Vec<(usize, Flow)>,
}

impl Batch {
    pub fn push(&mut self, received: &Received) {
        let &Received { at, source, packet, len, connection, .. } = received;
        if received.is_reply() {
            self.quoted.extend(packet.quoted_flow().map(|flow| (self.arrivals.len(), flow)));
        }
        let frame_len = len.saturating_add(ETHERNET_LEN as u32);
        let arrival = Arrival { frame: &[], frame_len, at, cpu: 0, connection };
        self.sources.push((source, packet.headers.source));
        self.frames.extend_from_slice(&packet.frame);
        self.arrivals.push((packet.frame.len(), arrival));
    }

    pub fn is_full(&self) -> bool {
        self.arrivals.len() >= PACKETS
    }

    /// The program looks a quoted flow up in its own tables, so it must hear of it just before.
    pub fn judge(&self, simulation: &mut Simulation) -> Result<Vec<Judgement>> {
        let (arrivals, mut judgements) = (self.arrivals(), Vec::with_capacity(PACKETS));
        for &(position, flow) in &self.quoted {
            judgements.extend(simulation.judge(&arrivals[judgements.len()..position])?);
            simulation.assume_sent(flow, arrivals[position].at);
        }
        judgements.extend(simulation.judge(&arrivals[judgements.len()..])?);
        Ok(judgements)
    }

    fn arrivals(&self) -> Vec<Arrival<'_>> {
        let mut rest = &self.frames[..];
        let whole = |&(len, arrival): &(usize, Arrival)| {
            let frame;
            (frame, rest) = rest.split_at(len);
            Arrival { frame, ..arrival }
        };
        self.arrivals.iter().map(whole).collect()
    }
}
