//! The hash behind the verdict cache and the table of sources. Callers key it with a random seed.

/// A bijection whose high half depends on every input bit.
#[inline(always)]
pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (value ^ (value >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// Scales the high half of `hash` to `0..len`, which need not be a power of two.
#[inline(always)]
pub fn position(hash: u64, len: u32) -> u32 {
    (((hash >> 32) * u64::from(len)) >> 32) as u32
}
