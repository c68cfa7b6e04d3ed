//! Undoes GRO. tcpdump sees segments after the kernel has merged them, but XDP sees them before.

use std::net::IpAddr;

use schnellru::{ByLength, LruMap};

use super::packet::{CapturedPacket, Transport};

const USUAL_MTU: u32 = 1500;
const LARGEST_JUMBO: u32 = 9216;
/// Every path carries this much, so a smaller MSS is forged or missing.
pub const SMALLEST_MTU: u32 = 576;
/// The kernel never merges more than this, so a longer length is corrupt.
const LONGEST_MERGED: u32 = 512 << 10;

pub struct Segments {
    given: Option<u32>,
    /// The MTU that the host's own TCP handshakes announce.
    announced: Option<u32>,
    /// The MTUs that its peers' handshakes announce.
    peers: LruMap<IpAddr, u32>,
}

impl Segments {
    pub fn new(mtu: Option<u32>) -> Self {
        Self { given: mtu, announced: None, peers: LruMap::new(ByLength::new(1 << 16)) }
    }

    pub fn mtu(&self) -> u32 {
        self.given.or(self.announced).unwrap_or(USUAL_MTU)
    }

    pub fn sent(&mut self, packet: &CapturedPacket) {
        self.announced = self.announced.max(announced_mtu(packet));
    }

    /// The lengths of the packets that `packet` was on the wire.
    pub fn received(
        &mut self,
        packet: &CapturedPacket,
    ) -> impl ExactSizeIterator<Item = u32> + use<> {
        if let Some(mtu) = announced_mtu(packet) {
            self.peers.insert(packet.headers.source, mtu);
        }
        let (len, headers) = (packet.len, packet.headers.len);
        let step = self.segment_len(packet).and_then(|piece| piece.checked_sub(headers));
        let step = step.filter(|&step| step > 0).unwrap_or(u32::MAX);
        let payload = len.saturating_sub(headers);
        (0..payload.div_ceil(step).max(1))
            .map(move |piece| (len - piece * step).min(headers.saturating_add(step)))
    }

    fn segment_len(&mut self, packet: &CapturedPacket) -> Option<u32> {
        // A packet that is over the MTU by less than this only has a frame check sequence or
        // trailer.
        const SLACK: u32 = 8;
        let (mtu, known) = (self.mtu(), self.given.or(self.announced).is_some());
        if packet.headers.fragment.is_some()
            || !(mtu + SLACK..=LONGEST_MERGED).contains(&packet.len)
        {
            return None;
        }
        match packet.headers.transport {
            Transport::Tcp(..) => {
                Some(self.peers.get(&packet.headers.source).map_or(mtu, |peer| mtu.min(*peer)))
            }
            // UDP is rarely merged, so a datagram that could be a jumbo frame is taken for one.
            Transport::Udp(_) if known || packet.len > LARGEST_JUMBO => Some(mtu),
            _ => None,
        }
    }
}

fn announced_mtu(packet: &CapturedPacket) -> Option<u32> {
    let plain_headers = if packet.headers.source.is_ipv4() { 40 } else { 60 };
    Some(packet.mss()? + plain_headers).filter(|&mtu| mtu >= SMALLEST_MTU)
}
