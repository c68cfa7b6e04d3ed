//! Ethernet and VLAN tags, or nothing at all.

use network_types::{
    eth::{EthHdr, EtherType},
    vlan::VlanHdr,
};

use super::cursor::Cursor;
use crate::maps::setting;

/// Linux strips any number of priority tags, so a frame with more than this is dropped.
const MAX_VLAN_TAGS: usize = 8;
const NOT_IP: Option<u16> = Some(0);

/// Returns the EtherType as it is on the wire, or `None` if there are too many tags.
#[inline(always)]
pub fn skip(cursor: &mut Cursor) -> Option<u16> {
    if setting!(raw_ip) != 0 {
        // A check for just one byte compiles to a form that tells the verifier nothing.
        return match cursor.peek::<[u8; 2]>().map(|start| start[0] >> 4) {
            Some(4) => Some(EtherType::Ipv4 as u16),
            Some(6) => Some(EtherType::Ipv6 as u16),
            _ => NOT_IP,
        };
    }
    let Some(ethernet) = cursor.take::<EthHdr>() else { return NOT_IP };
    let mut ether_type = ethernet.ether_type;
    for _ in 0..MAX_VLAN_TAGS + 1 {
        if !matches!(u16::from_be(ether_type), 0x8100 | 0x88a8 | 0x9100) {
            return Some(ether_type);
        }
        let Some(tag) = cursor.take::<VlanHdr>() else { return NOT_IP };
        ether_type = tag.ether_type;
    }
    None
}
