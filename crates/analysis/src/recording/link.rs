//! Takes the link layer off a record.

use etherparse::EtherType;
use pcap_file::DataLink;

use super::file::Record;

const ARPHRD_LOOPBACK: [u8; 2] = libc::ARPHRD_LOOPBACK.to_be_bytes();

pub type Mac = [u8; 6];

/// As far as the capture says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Unknown,
    In,
    Out,
    /// On loopback, or overheard on the way to another host.
    Neither,
}

/// What a link layer carried.
pub struct Carried<'a> {
    pub ip: &'a [u8],
    /// From the IP header on.
    pub wire_len: u32,
    pub interface: u64,
    pub direction: Direction,
    /// Sent to every host on an Ethernet.
    pub broadcast: bool,
    pub to: Option<Mac>,
}

pub enum NoIp {
    OtherProtocol,
    CutShort,
    UnknownLink,
}

pub fn carried<'a>(record: &Record<'a>) -> Result<Carried<'a>, NoIp> {
    let mut carried = Carried {
        ip: record.data,
        wire_len: 0,
        interface: u64::from(record.interface) << 32,
        direction: record.direction,
        broadcast: false,
        to: None,
    };
    let rest = &mut carried.ip;
    let ether_type = match record.link {
        DataLink::ETHERNET => {
            let [destination @ .., _, _, _, _, _, _, high, low] = take::<14>(rest)?;
            carried.broadcast = destination == [0xff; 6];
            carried.to = Some(destination);
            Some([high, low])
        }
        DataLink::LINUX_SLL => {
            let [_, kind, device_high, device_low, .., high, low] = take::<16>(rest)?;
            carried.direction = cooked_direction(kind, [device_high, device_low]);
            carried.broadcast = kind == libc::PACKET_BROADCAST;
            Some([high, low])
        }
        DataLink::LINUX_SLL2 => {
            let [high, low, _, _, a, b, c, d, device_high, device_low, kind, ..] =
                take::<20>(rest)?;
            carried.interface |= u64::from(u32::from_be_bytes([a, b, c, d]));
            carried.direction = cooked_direction(kind, [device_high, device_low]);
            carried.broadcast = kind == libc::PACKET_BROADCAST;
            Some([high, low])
        }
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => None,
        DataLink::NULL | DataLink::LOOP => take::<4>(rest).map(|_family| None)?,
        _ => return Err(NoIp::UnknownLink),
    };
    ether_type.map_or(Ok(()), |ether_type| skip_tags(ether_type, rest))?;
    let link_len = record.data.len() - carried.ip.len();
    Ok(Carried { wire_len: record.wire_len.saturating_sub(link_len as u32), ..carried })
}

fn skip_tags(mut ether_type: [u8; 2], rest: &mut &[u8]) -> Result<(), NoIp> {
    loop {
        match EtherType(u16::from_be_bytes(ether_type)) {
            EtherType::IPV4 | EtherType::IPV6 => return Ok(()),
            EtherType::VLAN_TAGGED_FRAME
            | EtherType::PROVIDER_BRIDGING
            | EtherType::VLAN_DOUBLE_TAGGED_FRAME => {
                let [_, _, inner @ ..] = take::<4>(rest)?;
                ether_type = inner;
            }
            _ => return Err(NoIp::OtherProtocol),
        }
    }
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
    let (header, after) = rest.split_first_chunk().ok_or(NoIp::CutShort)?;
    *rest = after;
    Ok(*header)
}
