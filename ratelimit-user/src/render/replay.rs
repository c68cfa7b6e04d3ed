//! What `replay` prints.

use std::fmt;

use itertools::Itertools;
use ratelimit_analysis::{
    recording::{HostFrom, LeftOut, Summary},
    replay::Replay,
};

use super::{Render, text};

impl Render for Summary {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.iter().join(", ");
        match self.host_from {
            HostFrom::Option => writeln!(f, "Host: {host} (from --host)")?,
            HostFrom::Inferred if self.host.is_empty() => writeln!(
                f,
                "Host: unknown. The capture does not tell which address is the host's, so only \
                 broadcasts and multicasts count; name it with --host"
            )?,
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

impl Render for Replay {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n\n{}\n\n{}", self.capture.text(), self.stats.text(), self.sources.text())?;
        if self.completeness.unlisted_drops > 0 {
            write!(
                f,
                "\n{} more drops are in no row.",
                text::count(self.completeness.unlisted_drops)
            )?;
        }
        if !self.completeness.sources_exact {
            write!(
                f,
                "\nThere were too many sources to count apart: a row can lack what its source \
                 sent while it was among the lightest. The totals are exact."
            )?;
        }
        Ok(())
    }
}
