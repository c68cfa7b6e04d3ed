//! Well-formed packets of every shape. Malformed ones are made by editing the bytes.

use std::net::IpAddr;

use anyhow::{Result, bail, ensure};
use etherparse::{
    EtherType, Icmpv4Header, Icmpv4Type, Icmpv6Header, Icmpv6Type, IpNumber, Ipv4Header,
    Ipv6FragmentHeader, Ipv6Header, TcpHeader, TransportHeader, UdpHeader,
};

use crate::Framing;
use crate::net::{CLIENT_MAC, SERVER_MAC};

const FRAGMENT_ID: u16 = 0x1d;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TcpFlags {
    Syn,
    SynAck,
    Ack,
    Rst,
}

#[derive(Clone, Copy, Debug)]
enum Transport {
    Udp,
    Tcp(TcpFlags),
    Icmp { kind: u8, code: u8 },
    Other(u8),
}

/// A packet on its way to a server. It goes from port 40000 to port 9 until told otherwise.
#[derive(Clone, Debug)]
pub struct Packet {
    pub(super) source: IpAddr,
    destination: IpAddr,
    transport: Transport,
    ports: (u16, u16),
    payload: Vec<u8>,
    size: usize,
    hop_limit: u8,
    identification: u16,
    acknowledged: u32,
    vlans: Vec<u16>,
    options: Vec<u8>,
    /// The protocol number and length of each IPv6 extension header.
    extensions: Vec<(u8, usize)>,
}

/// Where a fragment lies in its packet.
#[derive(Clone, Copy)]
struct Piece {
    offset: usize,
    more: bool,
}

impl Packet {
    pub fn udp(source: IpAddr, destination: IpAddr) -> Self {
        Self {
            source,
            destination,
            transport: Transport::Udp,
            ports: (40000, 9),
            payload: Vec::new(),
            size: 0,
            hop_limit: 64,
            identification: FRAGMENT_ID,
            acknowledged: 0,
            vlans: Vec::new(),
            options: Vec::new(),
            extensions: Vec::new(),
        }
    }

    pub fn tcp(source: IpAddr, destination: IpAddr, flags: TcpFlags) -> Self {
        Self { transport: Transport::Tcp(flags), ..Self::udp(source, destination) }
    }

    /// ICMP or ICMPv6. The payload follows the header's eight bytes.
    pub fn icmp(source: IpAddr, destination: IpAddr, kind: u8, code: u8) -> Self {
        Self { transport: Transport::Icmp { kind, code }, ..Self::udp(source, destination) }
    }

    /// Any other protocol: the payload follows the IP headers.
    pub fn other(source: IpAddr, destination: IpAddr, protocol: u8) -> Self {
        Self { transport: Transport::Other(protocol), ..Self::udp(source, destination) }
    }

    pub fn ports(self, source: u16, destination: u16) -> Self {
        Self { ports: (source, destination), ..self }
    }

    pub fn payload(self, payload: &[u8]) -> Self {
        Self { payload: payload.to_vec(), ..self }
    }

    /// Pads the payload until the IP packet is `size` bytes long.
    pub fn size(self, size: usize) -> Self {
        Self { size, ..self }
    }

    pub fn hop_limit(self, hop_limit: u8) -> Self {
        Self { hop_limit, ..self }
    }

    /// Which datagram its fragments belong to.
    pub fn identification(self, identification: u16) -> Self {
        Self { identification, ..self }
    }

    /// Every segment's own sequence number is 1.
    pub fn acknowledging(self, acknowledged: u32) -> Self {
        Self { acknowledged, ..self }
    }

    /// The packet that answers it: with the addresses and ports swapped.
    pub fn reversed(self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
            ports: (self.ports.1, self.ports.0),
            ..self
        }
    }

    /// VLAN ids, outermost first. The last tag is 802.1Q and any before it are 802.1ad.
    pub fn vlans(self, ids: &[u16]) -> Self {
        Self { vlans: ids.to_vec(), ..self }
    }

    /// IPv4 options, a multiple of four bytes.
    pub fn options(self, options: &[u8]) -> Self {
        Self { options: options.to_vec(), ..self }
    }

    /// Appends a blank IPv6 extension header of `length` bytes, a multiple of eight.
    pub fn extension(mut self, protocol: u8, length: usize) -> Self {
        self.extensions.push((protocol, length));
        self
    }

    /// The bytes of the Ethernet frame.
    pub fn frame(&self) -> Result<Vec<u8>> {
        self.bytes(Framing::Ethernet)
    }

    pub fn bytes(&self, framing: Framing) -> Result<Vec<u8>> {
        self.wrap(framing, &self.segment()?, None)
    }

    /// The packet cut into fragments that each carry `step` bytes, a multiple of eight.
    pub fn fragments(&self, framing: Framing, step: usize) -> Result<Vec<Vec<u8>>> {
        ensure!(step > 0 && step.is_multiple_of(8), "fragments carry a multiple of 8 bytes");
        let segment = self.segment()?;
        let fragment = |(index, data): (usize, &[u8])| {
            let offset = index * step;
            self.wrap(framing, data, Some(Piece { offset, more: offset + step < segment.len() }))
        };
        segment.chunks(step).enumerate().map(fragment).collect()
    }

    /// Where the transport checksum lies in the IP packet, if it covers the source address.
    pub(super) fn checksum_offset(&self) -> Option<usize> {
        let in_header = match self.transport {
            Transport::Udp => 6,
            Transport::Tcp(_) => 16,
            Transport::Icmp { .. } if self.source.is_ipv6() => 2,
            Transport::Icmp { .. } | Transport::Other(_) => return None,
        };
        Some(self.ip_headers_len() + in_header)
    }

    pub(super) fn link_header(&self, framing: Framing) -> Vec<u8> {
        if framing == Framing::Ip {
            return Vec::new();
        }
        let mut header = [SERVER_MAC, CLIENT_MAC].concat();
        for (index, id) in self.vlans.iter().enumerate() {
            let inner = index + 1 == self.vlans.len();
            let tag =
                if inner { EtherType::VLAN_TAGGED_FRAME } else { EtherType::PROVIDER_BRIDGING };
            header.extend([tag.0.to_be_bytes(), id.to_be_bytes()].concat());
        }
        let kind = if self.source.is_ipv4() { EtherType::IPV4 } else { EtherType::IPV6 };
        header.extend(kind.0.to_be_bytes());
        header
    }

    fn ip_headers_len(&self) -> usize {
        match self.source {
            IpAddr::V4(_) => Ipv4Header::MIN_LEN + self.options.len(),
            IpAddr::V6(_) => Ipv6Header::LEN + self.extensions.iter().map(|e| e.1).sum::<usize>(),
        }
    }

    fn protocol(&self) -> IpNumber {
        match self.transport {
            Transport::Udp => IpNumber::UDP,
            Transport::Tcp(_) => IpNumber::TCP,
            Transport::Icmp { .. } if self.source.is_ipv4() => IpNumber::ICMP,
            Transport::Icmp { .. } => IpNumber::IPV6_ICMP,
            Transport::Other(number) => IpNumber(number),
        }
    }

    fn transport_header(&self) -> Option<TransportHeader> {
        let (source_port, destination_port) = self.ports;
        Some(match self.transport {
            Transport::Udp => TransportHeader::Udp(UdpHeader {
                source_port,
                destination_port,
                ..Default::default()
            }),
            Transport::Tcp(flags) => TransportHeader::Tcp(TcpHeader {
                syn: matches!(flags, TcpFlags::Syn | TcpFlags::SynAck),
                ack: matches!(flags, TcpFlags::Ack | TcpFlags::SynAck),
                rst: flags == TcpFlags::Rst,
                acknowledgment_number: self.acknowledged,
                ..TcpHeader::new(source_port, destination_port, 1, u16::MAX)
            }),
            Transport::Icmp { kind: type_u8, code: code_u8 } if self.source.is_ipv4() => {
                let kind = Icmpv4Type::Unknown { type_u8, code_u8, bytes5to8: [0; 4] };
                TransportHeader::Icmpv4(Icmpv4Header::new(kind))
            }
            Transport::Icmp { kind: type_u8, code: code_u8 } => {
                let kind = Icmpv6Type::Unknown { type_u8, code_u8, bytes5to8: [0; 4] };
                TransportHeader::Icmpv6(Icmpv6Header::new(kind))
            }
            Transport::Other(_) => return None,
        })
    }

    /// The transport header and the payload.
    fn segment(&self) -> Result<Vec<u8>> {
        let header = self.transport_header();
        let headers_len = self.ip_headers_len() + header.as_ref().map_or(0, |h| h.header_len());
        let mut payload = self.payload.clone();
        payload.resize(self.size.saturating_sub(headers_len).max(payload.len()), 0);
        let Some(mut header) = header else { return Ok(payload) };

        if let TransportHeader::Udp(udp) = &mut header {
            udp.length = (UdpHeader::LEN + payload.len()).try_into()?;
        }
        match self.ip_header()? {
            IpHeader::V4(ip) => header.update_checksum_ipv4(&ip, &payload)?,
            IpHeader::V6(ip) => header.update_checksum_ipv6(&ip, &payload)?,
        }
        let mut segment = Vec::new();
        header.write(&mut segment)?;
        segment.extend(payload);
        Ok(segment)
    }

    fn ip_header(&self) -> Result<IpHeader> {
        Ok(match (self.source, self.destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => IpHeader::V4(Ipv4Header {
                options: self.options.as_slice().try_into()?,
                dont_fragment: false,
                ..Ipv4Header::new(0, self.hop_limit, self.protocol(), from.octets(), to.octets())?
            }),
            (IpAddr::V6(from), IpAddr::V6(to)) => IpHeader::V6(Ipv6Header {
                hop_limit: self.hop_limit,
                source: from.octets(),
                destination: to.octets(),
                ..Default::default()
            }),
            (from, to) => bail!("{from} and {to} are of different families"),
        })
    }

    /// Puts the link and IP headers in front of `data`.
    fn wrap(&self, framing: Framing, data: &[u8], piece: Option<Piece>) -> Result<Vec<u8>> {
        let mut frame = self.link_header(framing);
        let offset = u16::try_from(piece.map_or(0, |piece| piece.offset / 8))?.try_into()?;
        match self.ip_header()? {
            IpHeader::V4(mut header) => {
                header.set_payload_len(data.len())?;
                header.identification = self.identification;
                header.fragment_offset = offset;
                header.more_fragments = piece.is_some_and(|piece| piece.more);
                header.write(&mut frame)?;
            }
            IpHeader::V6(mut header) => {
                // Each header names the next, so the chain is built from its end.
                let (mut next, mut chain) = (self.protocol(), Vec::new());
                if let Some(Piece { more, .. }) = piece {
                    let fragment =
                        Ipv6FragmentHeader::new(next, offset, more, self.identification.into());
                    (next, chain) =
                        (IpNumber::IPV6_FRAGMENTATION_HEADER, fragment.to_bytes().to_vec());
                }
                for &(protocol, length) in self.extensions.iter().rev() {
                    chain.splice(..0, blank_extension(IpNumber(protocol), length, next)?);
                    next = IpNumber(protocol);
                }
                header.next_header = next;
                header.set_payload_length(chain.len() + data.len())?;
                header.write(&mut frame)?;
                frame.extend(chain);
            }
        }
        frame.extend(data);
        Ok(frame)
    }
}

enum IpHeader {
    V4(Ipv4Header),
    V6(Ipv6Header),
}

fn blank_extension(protocol: IpNumber, length: usize, next: IpNumber) -> Result<Vec<u8>> {
    ensure!(length > 0 && length.is_multiple_of(8), "extension headers are multiples of 8 bytes");
    let unit = if protocol == IpNumber::AUTHENTICATION_HEADER { 4 } else { 8 };
    let mut header = vec![next.0, ((length - 8) / unit).try_into()?];
    header.resize(length, 0);
    Ok(header)
}
