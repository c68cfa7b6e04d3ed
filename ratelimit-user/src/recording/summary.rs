//! What was in a capture, and what was made of it.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use crate::{report::text, value::Source};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub host: Vec<Source>,
    pub host_from: HostFrom,
    /// The packets in the file.
    pub records: u64,
    /// The packets that reached the host, as they were on the wire.
    pub received: u64,
    /// From the first of those to the last.
    pub seconds: f64,
    /// Received on connections that the host opened.
    pub replies: u64,
    pub left_out: LeftOut,
    /// Records that held several segments.
    pub merged: u64,
    pub mtu: u32,
    pub steps_back: u64,
    /// Received packets whose ports or flags were not captured.
    pub without_ports: u64,
    /// The file ends within a record.
    pub cut_off: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HostFrom {
    Option,
    #[default]
    Inferred,
    /// The limiter saw only what came in.
    Limiter,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct LeftOut {
    pub sent_by_host: u64,
    pub for_others: u64,
    pub repeated: u64,
    pub not_ip: u64,
    pub unreadable: u64,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.iter().join(", ");
        match self.host_from {
            HostFrom::Option => writeln!(f, "Host: {host} (from --host)")?,
            HostFrom::Inferred => {
                writeln!(f, "Host: {host} (inferred from the capture; if wrong, use --host)")?
            }
            HostFrom::Limiter => {}
        }
        write!(f, "It received {} packets in {:.1}s.", text::count(self.received), self.seconds)?;
        let LeftOut { sent_by_host, for_others, repeated, not_ip, unreadable } = self.left_out;
        let left_out = [
            (sent_by_host, "sent by the host"),
            (for_others, "for other hosts or on loopback"),
            (repeated, "seen again on another interface"),
            (not_ip, "not IP"),
            (unreadable, "without a readable IP header"),
        ];
        let left_out = (left_out.iter().filter(|(count, _)| *count > 0))
            .map(|(count, why)| format!("{} {why}", text::count(*count)))
            .join(", ");
        if !left_out.is_empty() {
            write!(f, "\nLeft out: {left_out}.")?;
        }
        let merged = format!("Merged packets that were split for an MTU of {}", self.mtu);
        let remarks = [
            ("Replies on the host's own connections", self.replies),
            (&merged, self.merged),
            ("Timestamps that stepped back", self.steps_back),
            ("Packets whose ports were cut off (capture with -s 128)", self.without_ports),
        ];
        for (what, count) in remarks.into_iter().filter(|(_, count)| *count > 0) {
            write!(f, "\n{what}: {}.", text::count(count))?;
        }
        if self.cut_off {
            write!(f, "\nThe file is cut off within its last packet, which is left out.")?;
        }
        Ok(())
    }
}
