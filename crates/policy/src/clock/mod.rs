//! The kernel's monotonic clock, by which the XDP program expires entries and bans.

mod stored;

use std::{fs, sync::LazyLock, time::Duration};

use nix::time::ClockId;
pub use ratelimit_common::time::Moment;
use ratelimit_common::time::SECOND;

pub use self::stored::Clocks;

/// How many nanoseconds a time namespace adds to this process's `CLOCK_MONOTONIC`. BPF programs
/// always see the clock without it. A kernel that has no time namespaces lacks the file.
static NAMESPACE_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let monotonic = offsets.lines().find_map(|line| line.strip_prefix("monotonic"));
    let mut numbers = monotonic.unwrap_or_default().split_whitespace().flat_map(str::parse::<i64>);
    let (seconds, nanos) = numbers.next().zip(numbers.next()).unwrap_or_default();
    seconds * SECOND.cast_signed() + nanos
});

pub fn now() -> Moment {
    let now = ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock");
    Moment(nanos(now.into()).saturating_add_signed(-*NAMESPACE_OFFSET))
}

/// The moment `duration` from now.
pub fn after(duration: Duration) -> Moment {
    Moment(now().0.saturating_add(nanos(duration)))
}

/// The time left until `expiry`, or `None` if it never comes.
pub fn remaining(expiry: Moment) -> Option<Duration> {
    (expiry != Moment::NEVER).then(|| Duration::from_nanos(now().until(expiry)))
}

/// The length of a jiffy.
pub fn tick() -> Duration {
    ClockId::CLOCK_MONOTONIC_COARSE.res().expect("Linux has a coarse clock").into()
}

pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
