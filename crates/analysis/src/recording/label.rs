//! The running limiter's captures hold nothing that the host sent, so connections cannot be learnt
//! from them. It writes what its tables say about each frame in place of the source MAC address.

use std::{ops::Range, time::Duration};

use pcap_file::DataLink;
use ratelimit_common::flow::Connection;

use super::{
    connections::{Tables, look_up},
    file::CapturedFrame,
    link::Direction,
};

const SOURCE_MAC: Range<usize> = 6..12;
/// A group address, which no real frame has as its source.
const PREFIX: [u8; 5] = *b"\x03flow";

/// `frame` is the start of an Ethernet frame of `wire_len` bytes.
pub fn label_frame(frame: &mut [u8], wire_len: u32, tables: &Tables) {
    let (link, at, direction) = (DataLink::ETHERNET, Duration::ZERO, Direction::In);
    let record = CapturedFrame { link, at, data: frame, wire_len, interface: 0, direction };
    let Ok((_, packet)) = super::parse(&record) else { return };
    if let Some([prefix @ .., connection]) = frame.get_mut(SOURCE_MAC) {
        prefix.copy_from_slice(&PREFIX);
        *connection = look_up(tables, &packet).0 as u8;
    }
}

pub fn read(frame: &[u8]) -> Connection {
    match frame.get(SOURCE_MAC).and_then(|mac| mac.strip_prefix(&PREFIX)) {
        Some(&[connection]) => Connection(connection.into()),
        _ => Connection::NONE,
    }
}
