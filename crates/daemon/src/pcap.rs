//! Turns the program's samples into a pcap file of Ethernet frames.

use std::{
    borrow::Cow,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use byteorder::LittleEndian;
use pcap_file::pcap::{PcapHeader, PcapPacket};
use ratelimit_analysis::recording::{ethernet_header, label_frame};
use ratelimit_api::capture::CaptureKind;
use ratelimit_dataplane::kernel::{Flows, Sample};
use ratelimit_policy::clock;

/// Enough for Ethernet with a VLAN tag, IPv6 and TCP.
const HEADERS: usize = 96;

pub struct Encoder {
    header: PcapHeader,
    /// The wall-clock time of the boot. It is read once, so that the timestamps do not jump if the
    /// clock is set.
    booted: Duration,
    bytes: Vec<u8>,
}

impl Encoder {
    pub fn new(kind: CaptureKind) -> Result<Self> {
        let snap_len = if kind == CaptureKind::Dropped { Sample::SNAP_LEN } else { HEADERS };
        let header = PcapHeader {
            snaplen: snap_len as u32,
            endianness: pcap_file::Endianness::Little,
            ..PcapHeader::default()
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let booted = now.saturating_sub(Duration::from_nanos(clock::now().0));
        let mut bytes = Vec::new();
        header.write_to(&mut bytes)?;
        Ok(Self { header, booted, bytes })
    }

    /// With `flows`, the frame is labelled with its connection.
    pub fn add(&mut self, sample: &Sample, flows: Option<&Flows>) -> Result<()> {
        let data = &sample.data[..usize::from(sample.captured).min(Sample::SNAP_LEN)];
        // A pcap file has one link type, so packets from raw-IP interfaces get an Ethernet header.
        let mut frame: Cow<[u8]> = match sample.raw_ip {
            0 => data.into(),
            _ => [&ethernet_header(data)[..], data].concat().into(),
        };
        let wire_len = sample.frame_len + (frame.len() - data.len()) as u32;
        if let Some(flows) = flows {
            label_frame(frame.to_mut(), wire_len, &flows.tracker());
        }
        let frame = &frame[..frame.len().min(self.header.snaplen as usize)];
        let packet =
            PcapPacket::new(self.booted + Duration::from_nanos(sample.at.0), wire_len, frame)?;
        packet
            .as_raw_packet(self.header.ts_resolution)
            .write_to::<_, LittleEndian>(&mut self.bytes)?;
        Ok(())
    }

    /// The part of the file that is new since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }
}
