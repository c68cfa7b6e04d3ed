//! What a capture held, and which of its packets were used.

use ratelimit_policy::value::Source;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub host: Vec<Source>,
    pub host_from: HostFrom,
    /// The packets in the file.
    pub records: u64,
    /// The packets that reached the host, as they were on the wire.
    pub received: u64,
    /// From the first received packet to the last.
    pub seconds: f64,
    /// Received on connections that the host opened.
    pub replies: u64,
    pub left_out: LeftOut,
    /// Captured packets that GRO had merged from several segments.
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
    /// The running limiter made the capture, so it holds only incoming packets.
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
