//! Addresses of both families in one form.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};

use crate::hash::mix;

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Family(u8);

impl Family {
    pub const IPV4: Self = Self(0);
    pub const IPV6: Self = Self(1);

    /// The position in arrays that hold one item for each family.
    #[inline(always)]
    pub fn index(self) -> usize {
        usize::from(self.0 & 1)
    }

    #[inline(always)]
    pub fn from_bit(bit: u32) -> Self {
        Self((bit & 1) as u8)
    }

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::IPV4 } else { Self::IPV6 }
    }
}

/// An address as a number. IPv4 fills the top 32 bits, so that prefixes work alike.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct Address {
    pub high: u64,
    pub low: u64,
}

impl Address {
    #[inline(always)]
    pub fn ipv4(bits: u32) -> Self {
        Self { high: u64::from(bits) << 32, low: 0 }
    }

    /// The first address of the network with this prefix length.
    #[inline(always)]
    pub fn network(self, prefix: u8) -> Self {
        let mask = |bits: u8| if bits >= 64 { u64::MAX } else { !(u64::MAX >> bits) };
        if prefix <= 64 {
            Self { high: self.high & mask(prefix), low: 0 }
        } else {
            Self { high: self.high, low: self.low & mask(prefix - 64) }
        }
    }

    /// Whether this IPv6 address is in fe80::/10, where all neighbours share one /64.
    #[inline(always)]
    pub fn is_link_local(self) -> bool {
        self.high >> 54 == 0xfe80 >> 6
    }

    /// Not keyed, so use it only where a collision does no harm.
    #[inline(always)]
    pub fn hash(self) -> u64 {
        mix(self.high ^ self.low.rotate_left(23))
    }

    /// Continues a keyed hash.
    #[inline(always)]
    pub fn hash_after(self, hash: u64) -> u64 {
        let hash = mix(hash ^ self.high);
        if self.low == 0 { hash } else { mix(hash ^ self.low) }
    }

    pub fn from_bits(bits: u128) -> Self {
        Self { high: (bits >> 64) as u64, low: bits as u64 }
    }

    pub fn to_bits(self) -> u128 {
        u128::from(self.high) << 64 | u128::from(self.low)
    }

    pub fn to_ip(self, family: Family) -> IpAddr {
        if family == Family::IPV4 {
            Ipv4Addr::from_bits((self.high >> 32) as u32).into()
        } else {
            Ipv6Addr::from_bits(self.to_bits()).into()
        }
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::ipv4(address.to_bits()),
            IpAddr::V6(address) => Self::from_bits(address.to_bits()),
        }
    }
}

/// A NAT64 prefix, in which each IPv6 address stands for an IPv4 one (RFC 6052).
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Nat64Prefix {
    network: Address,
    /// Zero in an unused element of an array.
    len: u64,
}

impl Nat64Prefix {
    pub const WELL_KNOWN: Self = Self::new(Address { high: 0x0064_ff9b << 32, low: 0 }, 96);
    pub const LENGTHS: [u8; 6] = [32, 40, 48, 56, 64, 96];

    /// `len` must be one of [`Self::LENGTHS`].
    pub const fn new(network: Address, len: u8) -> Self {
        Self { network, len: len as u64 }
    }

    pub const fn network(&self) -> Address {
        self.network
    }

    #[inline(always)]
    pub fn is_set(&self) -> bool {
        self.len != 0
    }

    #[inline(always)]
    pub fn contains(&self, address: Address) -> bool {
        address.network(self.len as u8) == self.network
    }

    /// The IPv4 address that is embedded in `address`. Bits 64 to 71 are reserved and skipped.
    #[inline(always)]
    pub fn ipv4(&self, Address { high, low }: Address) -> Address {
        if self.len > 64 {
            return Address::ipv4(low as u32);
        }
        let in_low = self.len.wrapping_sub(32) % 64;
        Address::ipv4((high << in_low | (low << 8 >> 1) >> (63 - in_low)) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_of_rfc_6052_hold_their_ipv4_address() {
        let parse = |text: &str| Address::from(text.parse::<IpAddr>().unwrap());
        for (len, address) in Nat64Prefix::LENGTHS.into_iter().zip([
            "2001:db8:c000:221::",
            "2001:db8:1c0:2:21::",
            "2001:db8:122:c000:2:2100::",
            "2001:db8:122:3c0:0:221::",
            "2001:db8:122:344:c0:2:2100:0",
            "2001:db8:122:344::192.0.2.33",
        ]) {
            let prefix = Nat64Prefix::new(parse(address).network(len), len);
            assert!(prefix.contains(parse(address)) && !prefix.contains(parse("2001:db9::")));
            assert_eq!(prefix.ipv4(parse(address)), parse("192.0.2.33"), "/{len}");
        }
    }
}
