//! Decimal numbers, without the rounding of floating point.

use std::num::NonZeroU64;

/// The largest count of packets or bytes in a rate or a burst.
pub const MAX_COUNT: u64 = 1_000_000_000_000;

/// A number in billionths.
#[derive(Clone, Copy)]
pub struct Decimal(pub u128);

impl Decimal {
    pub const ONE: u128 = 1_000_000_000;

    /// Splits `"1.5 k/s"` into 1.5 and `"k/s"`.
    pub fn split(text: &str) -> Option<(Self, &str)> {
        let text = text.trim();
        let end = text.find(|c| !matches!(c, '0'..='9' | '.' | '_')).unwrap_or(text.len());
        let digits = text[..end].replace('_', "");
        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
        if fraction.len() > 9 || !digits.contains(|c: char| c.is_ascii_digit()) {
            return None;
        }
        let billionths = format!("{whole}{fraction:0<9}").parse().ok()?;
        Some((Self(billionths), text[end..].trim_start()))
    }

    pub fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor.into()))
    }

    pub fn is_whole(self) -> bool {
        self.0.is_multiple_of(Self::ONE)
    }

    /// The whole part, if it is from 1 to `max`.
    pub fn count(self, max: u64) -> Option<NonZeroU64> {
        NonZeroU64::new((self.0 / Self::ONE).try_into().ok()?).filter(|count| count.get() <= max)
    }
}

/// Prints `count` in the largest of `units` that needs at most three decimals.
pub fn scaled(count: u64, units: &[(&str, u64)]) -> String {
    let fits = |size: u64| count >= size && count.is_multiple_of((size / 1000).max(1));
    let (name, size) = units.iter().rfind(|(_, size)| fits(*size)).unwrap_or(&units[0]);
    format!("{}{name}", count as f64 / *size as f64)
}
