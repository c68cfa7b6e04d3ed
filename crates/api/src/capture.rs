//! Copies of the running limiter's packets, as pcap over the control socket.
//!
//! The daemon answers an [`Order`] with a series of [`Piece`]s. The client ends it early by
//! closing its sending side, which its death does too.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Order {
    pub packets: Selection,
    pub count: u64,
    pub duration: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selection {
    /// With what a dry run would have dropped.
    Dropped,
    /// The headers of all packets, from one source in two to the power of `halvings`.
    Headers { halvings: u32 },
}

impl Selection {
    /// The most that the program copies, which bounds what watching costs it.
    pub fn packets_per_second(self) -> u64 {
        match self {
            Self::Dropped => 10_000,
            Self::Headers { .. } => 200_000,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Piece {
    /// That many bytes of the file follow this line.
    Packets {
        count: u64,
        bytes: usize,
    },
    End(Captured),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Captured {
    pub captured: u64,
    /// Counted by the program meanwhile, but not copied.
    pub missed: u64,
}
