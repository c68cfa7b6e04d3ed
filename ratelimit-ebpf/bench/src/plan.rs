//! What the benchmark tells the driver. Both sides compile this file.

/// One CPU's traffic. Sources are numbered, and the driver turns a number into an address.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Plan {
    /// The state of the random generator.
    pub random: u64,
    /// The number of the next source, while a pool is 0.
    pub next: u32,
    /// Pick among the first this many sources at random.
    pub pool: u32,
    /// 1 when the frame is IPv6.
    pub ipv6: u32,
    /// 1 when the frame has a VLAN tag.
    pub vlan: u32,
    /// 1 to give each packet one of the `services`.
    pub has_services: u32,
    /// The pool is halved up to this many times for each packet, which favours its first sources.
    /// One less than a power of two.
    pub halvings: u32,
    /// Of 256 packets, so many are the flood's.
    pub flood_share: u32,
    /// The flood's sources follow the others.
    pub flood_pool: u32,
    pub flood: Service,
    pub services: [[Service; 8]; 8],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Service {
    pub protocol: u16,
    pub tcp_flags: u16,
    /// The first port and the number of ports.
    pub source_ports: [u16; 2],
    pub ports: [u16; 2],
    pub _padding: u32,
}

/// The IPv4 address of source `number`: a permutation, so that none comes twice.
#[inline(always)]
pub fn address_bits(number: u32) -> u32 {
    let bits = (number ^ 0x5bd1_e995).wrapping_mul(0x9e37_79b1);
    (bits ^ bits >> 15).wrapping_mul(0x85eb_ca6b)
}

/// The same source's /64, in 2a00::/8.
#[inline(always)]
pub fn ipv6_prefix(bits: u32) -> u64 {
    0x2a << 56 | u64::from(bits) << 24
}
