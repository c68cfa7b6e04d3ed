//! Strips the link-layer header from a captured frame.

use etherparse::EtherType;
use pcap_file::DataLink;

use super::file::CapturedFrame;

const ARPHRD_LOOPBACK: [u8; 2] = libc::ARPHRD_LOOPBACK.to_be_bytes();
const PPPOE_SESSION: EtherType = EtherType(0x8864);
const MPLS: EtherType = EtherType(0x8847);
const MPLS_MULTICAST: EtherType = EtherType(0x8848);
const BRIDGED_ETHERNET: EtherType = EtherType(0x6558);
/// With Ethernet's own. The program drops a frame with more, and never learns its source.
const MAX_LINK_HEADERS: usize = 16;

pub type Mac = [u8; 6];

/// The direction that the capture file records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Unknown,
    In,
    Out,
    /// On loopback, or addressed to another host.
    Neither,
}

/// The IP packet in a frame, and what the link layer says about it.
pub struct IpPayload<'a> {
    pub ip: &'a [u8],
    /// The length on the wire, from the IP header on.
    pub wire_len: u32,
    pub interface: u64,
    pub direction: Direction,
    /// Sent to every host on an Ethernet.
    pub broadcast: bool,
    pub to: Option<Mac>,
}

pub enum NoIp {
    OtherProtocol,
    Unreadable,
    UnknownLink,
}

pub fn ip_payload<'a>(record: &CapturedFrame<'a>) -> Result<IpPayload<'a>, NoIp> {
    let mut payload = IpPayload {
        ip: record.data,
        wire_len: 0,
        interface: u64::from(record.interface) << 32,
        direction: record.direction,
        broadcast: false,
        to: None,
    };
    let rest = &mut payload.ip;
    let ether_type = match record.link {
        DataLink::ETHERNET => {
            let [destination @ .., _, _, _, _, _, _, high, low] = take::<14>(rest)?;
            payload.broadcast = destination == [0xff; 6];
            payload.to = Some(destination);
            Some([high, low])
        }
        DataLink::LINUX_SLL => {
            let [_, kind, device_high, device_low, .., high, low] = take::<16>(rest)?;
            payload.direction = cooked_direction(kind, [device_high, device_low]);
            payload.broadcast = kind == libc::PACKET_BROADCAST;
            Some([high, low])
        }
        DataLink::LINUX_SLL2 => {
            let [high, low, _, _, a, b, c, d, device_high, device_low, kind, ..] =
                take::<20>(rest)?;
            payload.interface |= u64::from(u32::from_be_bytes([a, b, c, d]));
            payload.direction = cooked_direction(kind, [device_high, device_low]);
            payload.broadcast = kind == libc::PACKET_BROADCAST;
            Some([high, low])
        }
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => None,
        DataLink::NULL | DataLink::LOOP => take::<4>(rest).map(|_family| None)?,
        _ => return Err(NoIp::UnknownLink),
    };
    ether_type.map_or(Ok(()), |ether_type| skip_link_headers(ether_type, rest))?;
    let link_len = record.data.len() - payload.ip.len();
    Ok(IpPayload { wire_len: record.wire_len.saturating_sub(link_len as u32), ..payload })
}

/// Skips what the program skips: VLAN tags, PPPoE and MPLS.
fn skip_link_headers(ether_type: [u8; 2], rest: &mut &[u8]) -> Result<(), NoIp> {
    let mut next = EtherType(u16::from_be_bytes(ether_type));
    for _ in 0..MAX_LINK_HEADERS {
        next = match next {
            EtherType::IPV4 | EtherType::IPV6 => return Ok(()),
            EtherType::VLAN_TAGGED_FRAME
            | EtherType::PROVIDER_BRIDGING
            | EtherType::VLAN_DOUBLE_TAGGED_FRAME => {
                let [_, _, inner @ ..] = take::<4>(rest)?;
                EtherType(u16::from_be_bytes(inner))
            }
            BRIDGED_ETHERNET => {
                let [.., high, low] = take::<14>(rest)?;
                EtherType(u16::from_be_bytes([high, low]))
            }
            MPLS | MPLS_MULTICAST => {
                let is_last = take::<4>(rest)?[2] & 1 != 0;
                match rest.first().ok_or(NoIp::Unreadable)? >> 4 {
                    _ if !is_last => MPLS,
                    4 => EtherType::IPV4,
                    6 => EtherType::IPV6,
                    _ => return Err(NoIp::OtherProtocol),
                }
            }
            PPPOE_SESSION => {
                // PPP may compress its protocol field to the low byte, which is always odd.
                let [.., first] = take::<7>(rest)?;
                match if first & 1 != 0 { [0, first] } else { [first, take::<1>(rest)?[0]] } {
                    [0, 0x21] => EtherType::IPV4,
                    [0, 0x57] => EtherType::IPV6,
                    [2, 0x81 | 0x83] => MPLS,
                    _ => return Err(NoIp::OtherProtocol),
                }
            }
            _ => return Err(NoIp::OtherProtocol),
        };
    }
    Err(NoIp::Unreadable)
}

fn cooked_direction(kind: u8, device: [u8; 2]) -> Direction {
    match kind {
        _ if device == ARPHRD_LOOPBACK => Direction::Neither,
        libc::PACKET_HOST | libc::PACKET_BROADCAST | libc::PACKET_MULTICAST => Direction::In,
        libc::PACKET_OUTGOING => Direction::Out,
        _ => Direction::Neither,
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], NoIp> {
    let (header, after) = rest.split_first_chunk().ok_or(NoIp::Unreadable)?;
    *rest = after;
    Ok(*header)
}
