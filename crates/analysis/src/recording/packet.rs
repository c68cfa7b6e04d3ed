//! One IP packet of a capture, and what its headers say.

use std::{array, net::IpAddr};

use etherparse::{
    EtherType, Ethernet2Header, IpNumber, Ipv4Header, Ipv6ExtensionSlice, Ipv6Header, LaxIpSlice,
    TcpHeaderSlice, TcpOptionElement,
};

use ratelimit_common::flow::{Connection, Flow, Segment};

use super::link::{Direction, IpPayload};

pub const ETHERNET_LEN: usize = Ethernet2Header::LEN;
/// Enough for the headers of nearly all packets. If fewer bytes were captured, zeros are added.
const USUAL_SNAP_LEN: usize = 128;
/// The most that a test run of the program takes in one buffer.
const MAX_SNAP_LEN: usize = 3000;
const ICMP_HEADER_LEN: usize = 8;

pub struct CapturedPacket {
    pub headers: Headers,
    /// An Ethernet header and the start of the packet.
    pub frame: Vec<u8>,
    /// The length of the IP packet on the wire.
    pub len: u32,
    pub direction: Direction,
    pub broadcast: bool,
    /// The captured bytes end before the ports and flags.
    pub cut_short: bool,
    /// What the running limiter said about it, if that made the capture.
    pub label: Connection,
}

#[derive(Clone, Copy)]
pub struct Headers {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub transport: Transport,
    pub fragment: Option<Fragment>,
    transport_at: u16,
    /// The length of all headers, including the transport header.
    pub len: u32,
}

#[derive(Clone, Copy)]
pub struct Fragment {
    pub identification: u32,
    pub is_later: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Tcp(PortPair, TcpKind),
    Udp(PortPair),
    Icmp(IcmpKind),
    NeighbourDiscovery,
    /// Also any fragment but the first.
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PortPair {
    pub source: u16,
    pub destination: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TcpKind {
    Syn,
    SynAck,
    Reset,
    Other,
}

/// An echo has its identifier.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IcmpKind {
    EchoRequest(u16),
    EchoReply(u16),
    /// It quotes a packet.
    Error,
    Other,
}

impl CapturedPacket {
    /// `None` if there is no whole IP header.
    pub fn new(payload: &IpPayload) -> Option<Self> {
        if payload.ip.len()
            < if is_ipv6(payload.ip) { Ipv6Header::LEN } else { Ipv4Header::MIN_LEN }
        {
            return None;
        }
        let frame_of = |head: usize| {
            let head = head.min(payload.wire_len as usize);
            let mut frame = Vec::with_capacity(ETHERNET_LEN + head);
            frame.extend(ethernet_header(payload.ip));
            frame.extend_from_slice(payload.ip.get(..head).unwrap_or(payload.ip));
            frame.resize(ETHERNET_LEN + head, 0);
            frame
        };
        let mut frame = frame_of(USUAL_SNAP_LEN);
        let (mut headers, mut needed) = Headers::parse(&frame[ETHERNET_LEN..])?;
        if needed > USUAL_SNAP_LEN {
            frame = frame_of(MAX_SNAP_LEN);
            (headers, needed) = Headers::parse(&frame[ETHERNET_LEN..])?;
            frame.truncate(needed.saturating_add(ETHERNET_LEN));
        }
        Some(Self {
            headers,
            frame,
            len: payload.wire_len,
            direction: payload.direction,
            broadcast: payload.broadcast || headers.is_multicast(),
            cut_short: payload.ip.len() < needed.min(payload.wire_len as usize),
            label: Connection::NONE,
        })
    }

    pub fn ip(&self) -> &[u8] {
        &self.frame[ETHERNET_LEN..]
    }

    /// For TCP.
    pub fn segment(&self) -> Segment {
        let [_, flags, ..] = self.transport_word(12).to_be_bytes();
        Segment::new(flags, self.transport_word(4), self.len > self.headers.len)
    }

    /// For TCP.
    pub fn acknowledged(&self) -> u32 {
        self.transport_word(8)
    }

    /// Bytes that were not captured are zero.
    fn transport_word(&self, offset: usize) -> u32 {
        let at = usize::from(self.headers.transport_at) + offset;
        u32::from_be_bytes(array::from_fn(|n| self.ip().get(at + n).copied().unwrap_or(0)))
    }

    /// The flow of the packet that an ICMP error quotes, if that came from the error's destination.
    pub fn quoted_flow(&self) -> Option<Flow> {
        (self.headers.transport == Transport::Icmp(IcmpKind::Error)).then_some(())?;
        let quote = self.ip().get(usize::from(self.headers.transport_at) + ICMP_HEADER_LEN..)?;
        // A quote may end before TCP's flags.
        let padded: [u8; USUAL_SNAP_LEN] = array::from_fn(|n| quote.get(n).copied().unwrap_or(0));
        let (quoted, _) = Headers::parse(&padded)?;
        quoted.sent_flow().filter(|_| quoted.source == self.headers.destination)
    }

    /// The maximum segment size that a SYN or SYN-ACK announces.
    pub fn mss(&self) -> Option<u32> {
        let Transport::Tcp(_, TcpKind::Syn | TcpKind::SynAck) = self.headers.transport else {
            return None;
        };
        let (ip, _) = LaxIpSlice::from_slice(self.ip()).ok()?;
        let tcp = TcpHeaderSlice::from_slice(ip.payload().payload).ok()?;
        tcp.options_iterator().map_while(Result::ok).find_map(|option| match option {
            TcpOptionElement::MaximumSegmentSize(mss) => Some(mss.into()),
            _ => None,
        })
    }
}

impl Headers {
    /// Also returns how many bytes of the packet the program reads.
    fn parse(bytes: &[u8]) -> Option<(Self, usize)> {
        let (ip, unfinished) = LaxIpSlice::from_slice(bytes).ok()?;
        let payload = ip.payload();
        let offset = payload.payload.as_ptr().addr() - bytes.as_ptr().addr();
        let ports = |[a, b, c, d]: [u8; 4]| PortPair {
            source: u16::from_be_bytes([a, b]),
            destination: u16::from_be_bytes([c, d]),
        };
        let fragment = Fragment::of(&ip);
        // Not etherparse's transport headers: those need all their bytes, and only the first may
        // have been captured.
        let (transport, header_len, read) = match (payload.ip_number, payload.payload) {
            _ if fragment.is_some_and(|it| it.is_later) => (Transport::Other, 0, 0),
            _ if unfinished.is_some() => (Transport::Other, 0, MAX_SNAP_LEN),
            (IpNumber::TCP, &[a, b, c, d, _, _, _, _, _, _, _, _, words, flags, ..]) => {
                let tcp = Transport::Tcp(ports([a, b, c, d]), TcpKind::of(flags));
                (tcp, usize::from(words >> 4).max(5) * 4, 14)
            }
            (IpNumber::TCP, _) => (Transport::Other, 0, 14),
            (IpNumber::UDP, &[a, b, c, d, ..]) => (Transport::Udp(ports([a, b, c, d])), 8, 4),
            (IpNumber::IPV6_ICMP, [133..=137, 0, _, _, _, _, _, _, ..]) if is_on_link(&ip) => {
                (Transport::NeighbourDiscovery, 0, 2)
            }
            (IpNumber::ICMP | IpNumber::IPV6_ICMP, message) => {
                (Transport::Icmp(IcmpKind::of(payload.ip_number, message)), 0, 2)
            }
            _ => (Transport::Other, 0, 4),
        };
        let headers = Self {
            source: ip.source_addr(),
            destination: ip.destination_addr(),
            transport,
            fragment,
            transport_at: offset as u16,
            len: (offset + header_len) as u32,
        };
        Some((headers, offset + read))
    }

    /// For a packet that the host sends.
    pub fn sent_flow(&self) -> Option<Flow> {
        let ports = match self.transport {
            Transport::Icmp(IcmpKind::EchoRequest(identifier)) => (identifier, 0),
            other => other.ports().map(|it| (it.source, it.destination))?,
        };
        Some(self.flow((self.source, self.destination), ports))
    }

    pub fn received_flow(&self) -> Option<Flow> {
        let ports = match self.transport {
            Transport::Icmp(IcmpKind::EchoReply(identifier)) => (identifier, 0),
            other => other.ports().map(|it| (it.destination, it.source))?,
        };
        Some(self.flow((self.destination, self.source), ports))
    }

    fn flow(
        &self,
        (local, remote): (IpAddr, IpAddr),
        (local_port, remote_port): (u16, u16),
    ) -> Flow {
        let protocol = match self.transport {
            Transport::Tcp(..) => IpNumber::TCP,
            Transport::Udp(_) => IpNumber::UDP,
            _ if local.is_ipv4() => IpNumber::ICMP,
            _ => IpNumber::IPV6_ICMP,
        };
        let (local, remote, protocol) = (local.into(), remote.into(), protocol.0.into());
        Flow { local, remote, local_port, remote_port, protocol }
    }

    fn is_multicast(&self) -> bool {
        self.destination.is_multicast() || self.destination == IpAddr::from([255; 4])
    }
}

/// An Ethernet header for the packet `ip`, with all-zero addresses.
pub fn ethernet_header(ip: &[u8]) -> [u8; ETHERNET_LEN] {
    let ether_type = if is_ipv6(ip) { EtherType::IPV6 } else { EtherType::IPV4 };
    Ethernet2Header { ether_type, ..Ethernet2Header::default() }.to_bytes()
}

fn is_ipv6(ip: &[u8]) -> bool {
    ip.first().is_some_and(|first| first >> 4 == 6)
}

/// As in the program, neighbour discovery has no extension header and a hop limit of 255, which
/// shows that no router has forwarded it (RFC 4861). Anything else is limited like other ICMP.
fn is_on_link(ip: &LaxIpSlice) -> bool {
    ip.ipv6().is_some_and(|ip| ip.header().hop_limit() == 255 && ip.extensions().is_empty())
}

impl Fragment {
    fn of(ip: &LaxIpSlice) -> Option<Self> {
        ip.is_fragmenting_payload().then_some(())?;
        let (identification, offset) = match ip {
            LaxIpSlice::Ipv4(ip) => {
                (ip.header().identification().into(), ip.header().fragments_offset())
            }
            LaxIpSlice::Ipv6(ip) => {
                ip.extensions().clone().into_iter().find_map(|it| match it {
                    Ipv6ExtensionSlice::Fragment(it) if it.is_fragmenting_payload() => {
                        Some((it.identification(), it.fragment_offset()))
                    }
                    _ => None,
                })?
            }
        };
        Some(Self { identification, is_later: offset.value() != 0 })
    }
}

impl IcmpKind {
    fn of(protocol: IpNumber, message: &[u8]) -> Self {
        let &[kind, _, _, _, high, low, ..] = message else { return Self::Other };
        let identifier = u16::from_be_bytes([high, low]);
        match (protocol, kind) {
            (IpNumber::ICMP, 8) | (IpNumber::IPV6_ICMP, 128) => Self::EchoRequest(identifier),
            (IpNumber::ICMP, 0) | (IpNumber::IPV6_ICMP, 129) => Self::EchoReply(identifier),
            (IpNumber::ICMP, 3 | 11 | 12) | (IpNumber::IPV6_ICMP, 1..=4) => Self::Error,
            _ => Self::Other,
        }
    }
}

impl Transport {
    pub fn ports(self) -> Option<PortPair> {
        match self {
            Self::Tcp(ports, _) | Self::Udp(ports) => Some(ports),
            _ => None,
        }
    }
}

impl TcpKind {
    fn of(flags: u8) -> Self {
        let [syn, reset, ack] = [0x02, 0x04, 0x10].map(|flag| flags & flag != 0);
        match (syn, ack) {
            (true, false) => Self::Syn,
            (true, true) => Self::SynAck,
            _ if reset => Self::Reset,
            _ => Self::Other,
        }
    }
}
