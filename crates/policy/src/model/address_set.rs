//! Ranges of addresses, and sets of them.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::{Add, Sub},
};

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};

use super::AddressSet;
use crate::value::Source;

/// A first and a last address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressRange {
    V4(u32, u32),
    V6(u128, u128),
}

impl AddressRange {
    /// `None` unless both are of one family and in order.
    pub fn new(first: IpAddr, last: IpAddr) -> Option<Self> {
        match (first.to_canonical(), last.to_canonical()) {
            (IpAddr::V4(a), IpAddr::V4(b)) if a <= b => Some(Self::V4(a.into(), b.into())),
            (IpAddr::V6(a), IpAddr::V6(b)) if a <= b => Some(Self::V6(a.into(), b.into())),
            _ => None,
        }
    }

    /// The first and the last address. All of IPv4 sorts before IPv6.
    pub fn ends(self) -> (IpAddr, IpAddr) {
        match self {
            Self::V4(a, b) => (Ipv4Addr::from(a).into(), Ipv4Addr::from(b).into()),
            Self::V6(a, b) => (Ipv6Addr::from(a).into(), Ipv6Addr::from(b).into()),
        }
    }

    pub fn overlaps(self, other: Self) -> bool {
        match (self, other) {
            (Self::V4(a, b), Self::V4(c, d)) => a <= d && c <= b,
            (Self::V6(a, b), Self::V6(c, d)) => a <= d && c <= b,
            _ => false,
        }
    }

    /// Whether it is `0.0.0.0/0` or `::/0`.
    pub fn is_whole_family(self) -> bool {
        matches!(self, Self::V4(0, u32::MAX) | Self::V6(0, u128::MAX))
    }

    /// For a network, the number of its host bits.
    pub fn magnitude(self) -> u32 {
        match self {
            Self::V4(first, last) => u32::BITS - (last - first).leading_zeros(),
            Self::V6(first, last) => u128::BITS - (last - first).leading_zeros(),
        }
    }
}

impl From<Source> for AddressRange {
    fn from(source: Source) -> Self {
        source.net().into()
    }
}

impl From<IpNet> for AddressRange {
    fn from(network: IpNet) -> Self {
        match network {
            IpNet::V4(net) => Self::V4(net.network().into(), net.broadcast().into()),
            IpNet::V6(net) => Self::V6(net.network().into(), net.broadcast().into()),
        }
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut networks: IpSubnets = match *self {
            Self::V4(first, last) => Ipv4Subnets::new(first.into(), last.into(), 0).into(),
            Self::V6(first, last) => Ipv6Subnets::new(first.into(), last.into(), 0).into(),
        };
        match networks.next().map(Source::from) {
            Some(source) if Self::from(source) == *self => source.fmt(f),
            _ => write!(f, "{}-{}", self.ends().0, self.ends().1),
        }
    }
}

impl AddressSet {
    /// Adds `range` out of order: call [`Self::normalize`] before any other use.
    pub(crate) fn push(&mut self, range: AddressRange) {
        match range {
            AddressRange::V4(first, last) => self.ipv4.push((first, last)),
            AddressRange::V6(first, last) => self.ipv6.push((first, last)),
        }
    }

    pub(crate) fn normalize(&mut self) {
        normalize(&mut self.ipv4);
        normalize(&mut self.ipv6);
    }

    pub fn ranges(&self) -> impl Iterator<Item = AddressRange> {
        let ipv4 = self.ipv4.iter().map(|&(first, last)| AddressRange::V4(first, last));
        ipv4.chain(self.ipv6.iter().map(|&(first, last)| AddressRange::V6(first, last)))
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.overlaps(IpNet::from(address.to_canonical()).into())
    }

    pub fn overlaps(&self, range: AddressRange) -> bool {
        match range {
            AddressRange::V4(first, last) => overlaps(&self.ipv4, first, last),
            AddressRange::V6(first, last) => overlaps(&self.ipv6, first, last),
        }
    }

    pub fn ipv4_count(&self) -> u64 {
        self.ipv4.iter().map(|(first, last)| u64::from(last - first) + 1).sum()
    }

    pub fn remove(&mut self, other: &Self) {
        self.ipv4 = difference(&self.ipv4, &other.ipv4);
        self.ipv6 = difference(&self.ipv6, &other.ipv6);
    }
}

impl<R: Into<AddressRange>> Extend<R> for AddressSet {
    fn extend<I: IntoIterator<Item = R>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.push(range.into()));
        self.normalize();
    }
}

impl<R: Into<AddressRange>> FromIterator<R> for AddressSet {
    fn from_iter<I: IntoIterator<Item = R>>(ranges: I) -> Self {
        let mut set = Self::default();
        set.extend(ranges);
        set
    }
}

trait Address: Copy + Ord + From<u8> + Add<Output = Self> + Sub<Output = Self> {}
impl Address for u32 {}
impl Address for u128 {}

fn normalize<A: Address>(ranges: &mut Vec<(A, A)>) {
    ranges.sort_unstable_by_key(|range| range.0);
    ranges.dedup_by(|next, kept| {
        let joins = next.0 <= kept.1 || next.0 - 1.into() == kept.1;
        if joins {
            kept.1 = kept.1.max(next.1);
        }
        joins
    });
    ranges.shrink_to_fit();
}

fn overlaps<A: Address>(ranges: &[(A, A)], first: A, last: A) -> bool {
    let position = ranges.partition_point(|range| range.1 < first);
    ranges.get(position).is_some_and(|range| range.0 <= last)
}

fn difference<A: Address>(ranges: &[(A, A)], holes: &[(A, A)]) -> Vec<(A, A)> {
    let mut rest = Vec::with_capacity(ranges.len() + holes.len());
    'ranges: for &(mut first, last) in ranges {
        let holes = &holes[holes.partition_point(|hole| hole.1 < first)..];
        for &(start, end) in holes.iter().take_while(|hole| hole.0 <= last) {
            if first < start {
                rest.push((first, start - 1.into()));
            }
            if last <= end {
                continue 'ranges;
            }
            first = end + 1.into();
        }
        rest.push((first, last));
    }
    rest
}
