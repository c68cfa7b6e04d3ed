//! How much to send, how fast, and from whom.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

/// A stream of copies of one packet. It ends at `count` or `duration`, whichever comes first.
#[derive(Clone, Copy, Debug)]
pub struct Flood {
    pub count: u64,
    pub duration: Duration,
    /// Packets a second; `None` is flat out.
    pub rate: Option<u64>,
    pub sources: Sources,
}

impl Flood {
    /// More than one CPU can send, to bound a flood that is given by time.
    const MAX_RATE: f64 = 1e8;

    /// `count` packets, flat out.
    pub fn of(count: u64) -> Self {
        Self { count, ..Self::lasting(Duration::from_secs(120)) }
    }

    /// Flat out for `duration`.
    pub fn lasting(duration: Duration) -> Self {
        let count = (duration.as_secs_f64() * Self::MAX_RATE) as u64;
        Self { count, duration, rate: None, sources: Sources::One }
    }

    /// Evenly paced; a sender that was held up catches up.
    pub fn rate(self, per_second: u64) -> Self {
        Self { rate: Some(per_second), ..self }
    }

    pub fn sources(self, sources: Sources) -> Self {
        Self { sources, ..self }
    }
}

/// The source addresses of a flood. IPv6 sources each have their own /64.
#[derive(Clone, Copy, Debug)]
pub enum Sources {
    /// The packet's own.
    One,
    /// This many in turn, counting up from the packet's own.
    Cycle(u32),
    /// Ever new ones, scattered over `32.0.0.0/3` or `3fff::/20`, each used `times` times in a row.
    /// Floods with different seeds, 0 to 15, share none of their first 2^25 addresses.
    Random { seed: u8, times: u32 },
}

impl Sources {
    /// A new address in every packet.
    pub const RANDOM: Self = Self::Random { seed: 0, times: 1 };

    /// The source of a flood's packet number `index`, given the packet's `own`.
    pub fn nth(self, own: IpAddr, index: u64) -> IpAddr {
        let step = |count: u32| (index % u64::from(count.max(1))) as u32;
        match (self, own) {
            (Self::One, _) => own,
            (Self::Cycle(count), IpAddr::V4(own)) => {
                Ipv4Addr::from_bits(own.to_bits().wrapping_add(step(count))).into()
            }
            (Self::Cycle(count), IpAddr::V6(own)) => {
                Ipv6Addr::from_bits(own.to_bits().wrapping_add(u128::from(step(count)) << 64))
                    .into()
            }
            (Self::Random { seed, times }, _) => {
                let serial = (index / u64::from(times.max(1))) as u32;
                let bits = scatter(serial.wrapping_add(u32::from(seed) << 25));
                match own {
                    IpAddr::V4(_) => Ipv4Addr::from_bits(32 << 24 | bits).into(),
                    IpAddr::V6(_) => {
                        Ipv6Addr::from_bits(0x3fff << 112 | u128::from(bits) << 79 | 1).into()
                    }
                }
            }
        }
    }
}

/// A permutation of the numbers of 29 bits, so that no address comes twice.
fn scatter(serial: u32) -> u32 {
    let round = |bits: u32| {
        let bits = bits.wrapping_mul(0x9e37_79b1) & (u32::MAX >> 3);
        bits ^ bits >> 15
    };
    round(round(serial))
}
