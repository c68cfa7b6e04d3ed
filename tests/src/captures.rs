//! Capture files, and the reports that are made of them.

use std::fs::File;

use pcap_file::pcap::{PcapPacket, PcapReader};
use ratelimit_lab::Schedule;
use serde_json::Value;
use tempfile::TempDir;

/// A temporary folder that every host sees.
pub struct Scratch(TempDir);

impl Default for Scratch {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl Scratch {
    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    /// Returns the path of the file.
    pub fn capture(&self, schedule: &mut Schedule) -> String {
        let path = self.path("scheduled.pcap");
        schedule.write(path.as_ref()).unwrap();
        path
    }
}

#[track_caller]
pub fn read_pcap(path: &str) -> Vec<PcapPacket<'static>> {
    let reader = PcapReader::new(File::open(path).unwrap()).unwrap();
    reader.into_iter().map(Result::unwrap).collect()
}

/// The sources in a report of `replay` that lost packets, and how many.
#[track_caller]
pub fn losers(replay: &Value) -> Vec<(&str, u64)> {
    let rows = replay["sources"].as_array().unwrap().iter();
    rows.map(|row| (row["source"].as_str().unwrap(), row["dropped"].as_u64().unwrap()))
        .filter(|(_, dropped)| *dropped > 0)
        .collect()
}
