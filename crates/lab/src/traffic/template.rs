//! One packet's bytes, re-addressed much faster than they could be built again.

use std::net::IpAddr;

use anyhow::Result;
use etherparse::checksum::Sum16BitWords;

use crate::{Framing, Packet};

#[derive(Clone)]
pub(super) struct Template {
    bytes: Vec<u8>,
    source_at: usize,
    /// The checksums that cover the source address.
    checksums_at: Vec<usize>,
}

impl Template {
    pub(super) fn new(packet: &Packet, framing: Framing) -> Result<Self> {
        let ip = packet.link_header(framing).len();
        let (source, ip_checksum) =
            if packet.source.is_ipv4() { (12, Some(10)) } else { (8, None) };
        let checksums = ip_checksum.into_iter().chain(packet.checksum_offset());
        Ok(Self {
            bytes: packet.bytes(framing)?,
            source_at: ip + source,
            checksums_at: checksums.map(|offset| ip + offset).collect(),
        })
    }

    /// `source` is of the packet's family.
    pub(super) fn set_source(&mut self, source: IpAddr) {
        match source {
            IpAddr::V4(source) => self.replace_source(source.octets()),
            IpAddr::V6(source) => self.replace_source(source.octets()),
        }
    }

    /// Updates the checksums as RFC 1624 does: `!(!checksum + !old + new)`.
    fn replace_source<const N: usize>(&mut self, new: [u8; N]) {
        let field = &mut self.bytes[self.source_at..][..N];
        let not_old: [u8; N] = std::array::from_fn(|index| !field[index]);
        field.copy_from_slice(&new);
        for &at in &self.checksums_at {
            let field = &mut self.bytes[at..][..2];
            let sum = Sum16BitWords::new().add_2bytes([!field[0], !field[1]]);
            let sum = sum.add_slice(&not_old).add_slice(&new);
            field.copy_from_slice(&sum.to_ones_complement_with_no_zero().to_ne_bytes());
        }
    }
}

impl AsRef<[u8]> for Template {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
