//! A capture: copies of the running limiter's packets, sent as pcap over the control socket.
//!
//! The daemon answers a [`CaptureRequest`] with a series of [`CaptureReply`]. The client can end
//! the capture early by closing its sending side. That also happens when it dies.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CaptureRequest {
    pub packets: CaptureKind,
    pub count: u64,
    pub duration: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CaptureKind {
    /// Includes the packets that a dry run would have dropped.
    Dropped,
    /// The headers of all packets from a sample of the sources: one source in 2^`halvings`.
    Headers { halvings: u32 },
}

impl CaptureKind {
    /// The program copies at most this many, so that a capture cannot slow it much.
    pub fn packets_per_second(self) -> u64 {
        match self {
            Self::Dropped => 10_000,
            Self::Headers { .. } => 200_000,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CaptureReply {
    /// `bytes` bytes of the pcap file follow this reply.
    Packets {
        count: u64,
        bytes: usize,
    },
    End(Captured),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Captured {
    pub captured: u64,
    /// Packets that the program counted during the capture but did not copy.
    pub missed: u64,
}
