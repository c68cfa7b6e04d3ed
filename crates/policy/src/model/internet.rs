//! How much of the public internet a set of addresses covers.

use std::net::Ipv6Addr;

use super::{AddressRange, AddressSet};

/// The large IPv4 blocks that are not routed in public, by first address and prefix length.
const NOT_PUBLIC: [([u8; 4], u32); 9] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([224, 0, 0, 0], 3),
];

/// The first 32 bits of some large IPv6 networks on different continents. IPv6 is sampled and not
/// measured: nearly all of it is unallocated, and a list of bogons rightly covers that.
const IPV6_SAMPLES: [u32; 11] = [
    0x2001_4860, // Google
    0x2003_00c0, // Deutsche Telekom
    0x2400_4050, // NTT
    0x2409_4000, // Jio
    0x240e_0100, // China Telecom
    0x2601_0040, // Comcast
    0x2804_014c, // Claro
    0x2806_1000, // Telmex
    0x2a01_cb00, // Orange
    0x2a02_06b8, // Yandex
    0x2c0f_fb50, // Google Kenya
];

impl AddressSet {
    /// Whether it holds more than half of the public addresses of IPv4 or of IPv6.
    pub fn covers_most_of_internet(&self) -> bool {
        let sampled =
            |&&first: &&u32| self.contains(Ipv6Addr::from(u128::from(first) << 96).into());
        if IPV6_SAMPLES.iter().filter(sampled).count() > IPV6_SAMPLES.len() / 2 {
            return true;
        }
        let range = |&(first, length): &([u8; 4], u32)| {
            let first = u32::from_be_bytes(first);
            AddressRange::V4(first, first | u32::MAX >> length)
        };
        let not_public: Self = NOT_PUBLIC.iter().map(range).collect();
        let half = ((1 << 32) - not_public.ipv4_count()) / 2;
        // The first test spares nearly every list the copy.
        self.ipv4_count() > half && {
            let mut public = Self { ipv4: self.ipv4.clone(), ipv6: Vec::new() };
            public.remove(&not_public);
            public.ipv4_count() > half
        }
    }
}
