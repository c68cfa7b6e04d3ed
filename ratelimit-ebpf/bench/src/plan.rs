//! What the benchmark tells the driver. Both sides compile this file.

/// One CPU's traffic. Sources are numbered, and the driver turns a number into an address.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Plan {
    /// The state of the random generator.
    pub random: u64,
    /// The number of the next source, while `pool` is 0.
    pub next: u32,
    /// Pick among the first this many sources at random.
    pub pool: u32,
    /// 1 when the frame is IPv6.
    pub ipv6: u32,
    /// 1 to give each packet a random destination port in the ephemeral range.
    pub high_ports: u32,
}
