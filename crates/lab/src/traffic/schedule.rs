//! Traffic that is written to a capture file instead of being sent.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};

use crate::Packet;

/// Some day in 2023.
const EPOCH: Duration = Duration::from_secs(1_700_000_000);
const SNAP_LEN: usize = 256;

#[derive(Default)]
pub struct Schedule(Vec<(Duration, Rc<[u8]>)>);

impl Schedule {
    /// `count` copies of `packet` at one moment, in seconds.
    pub fn burst(&mut self, packet: &Packet, at: f64, count: u32) -> Result<()> {
        self.stream(packet, at, f64::INFINITY, count)
    }

    /// `count` copies of `packet`, evenly paced from `start` on.
    pub fn stream(
        &mut self,
        packet: &Packet,
        start: f64,
        per_second: f64,
        count: u32,
    ) -> Result<()> {
        let frame = Rc::<[u8]>::from(packet.frame()?);
        let at = |index| Duration::from_secs_f64(start + f64::from(index) / per_second);
        self.0.extend((0..count).map(|index| (at(index), frame.clone())));
        Ok(())
    }

    pub fn write(&mut self, path: &Path) -> Result<()> {
        self.0.sort_by_key(|(at, _)| *at);
        write_capture(path, self.0.iter().cloned())
    }
}

/// Writes Ethernet frames with their times, as tcpdump would with a short snap length.
pub fn write_capture(
    path: &Path,
    frames: impl IntoIterator<Item = (Duration, impl AsRef<[u8]>)>,
) -> Result<()> {
    let header = PcapHeader { snaplen: SNAP_LEN as u32, ..PcapHeader::default() };
    let mut writer = PcapWriter::with_header(BufWriter::new(File::create(path)?), header)?;
    for (at, frame) in frames {
        let frame = frame.as_ref();
        let start = &frame[..frame.len().min(SNAP_LEN)];
        writer.write_packet(&PcapPacket::new(EPOCH + at, frame.len() as u32, start)?)?;
    }
    Ok(writer.into_inner().flush()?)
}
