//! The clock that the XDP program sees.

use std::time::Duration;

use nix::time::ClockId;
pub use ratelimit_common::time::Moment;

pub fn now() -> Moment {
    let now = ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock");
    Moment(nanos(now.into()))
}

/// The moment `duration` from now.
pub fn after(duration: Duration) -> Moment {
    Moment(now().0.saturating_add(nanos(duration)))
}

/// The time left until `end`, or `None` if it never comes.
pub fn remaining(end: Moment) -> Option<Duration> {
    (end != Moment::NEVER).then(|| Duration::from_nanos(end.0.saturating_sub(now().0)))
}

/// The length of a jiffy.
pub fn tick() -> Duration {
    ClockId::CLOCK_MONOTONIC_COARSE.res().expect("Linux has a coarse clock").into()
}

pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
