//! Addresses of both families in one form.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};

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

    /// Not keyed, so only for where a collision does no harm.
    #[inline(always)]
    pub fn hash(self) -> u64 {
        crate::hash::mix(self.high ^ self.low.rotate_left(23))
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
