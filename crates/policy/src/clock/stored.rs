//! Carries the expiries in a stored file over a restart or a reboot.

use std::{fs, time::SystemTime};

use serde::{Deserialize, Serialize};

use super::{Moment, NAMESPACE_OFFSET, nanos, now};

/// One moment on the monotonic clock and on the wall clock.
#[derive(Clone, Serialize, Deserialize)]
pub struct Clocks {
    /// Monotonic times compare only within one boot.
    pub boot_id: Option<String>,
    pub monotonic_ns: u64,
    pub unix_ns: u64,
    /// The offset that was taken off `monotonic_ns`. In a file without this field, the monotonic
    /// times include the offset of the time namespace, if any, that it was written in.
    pub namespace_offset_ns: Option<i64>,
}

impl Clocks {
    pub fn now() -> Self {
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id");
        Self {
            boot_id: boot_id.ok().map(|id| id.trim().to_owned()),
            monotonic_ns: now().0,
            unix_ns: nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            namespace_offset_ns: Some(*NAMESPACE_OFFSET),
        }
    }

    /// Converts `expiry` from the monotonic clock of `saved` to this one. The wall clock can jump,
    /// so it is used only if the two monotonic clocks may differ.
    pub fn translate(&self, expiry: u64, saved: &Self) -> Moment {
        let same_boot = self.boot_id.is_some() && self.boot_id == saved.boot_id;
        let no_sign_of_a_namespace =
            self.namespace_offset_ns == Some(0) && saved.monotonic_ns <= self.monotonic_ns;
        if same_boot && (saved.namespace_offset_ns.is_some() || no_sign_of_a_namespace) {
            return Moment(expiry);
        }
        let passed = self.unix_ns.saturating_sub(saved.unix_ns);
        let left = expiry.saturating_sub(saved.monotonic_ns).saturating_sub(passed);
        Moment(self.monotonic_ns.saturating_add(left))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_may_include_a_namespaces_offset_is_read_by_the_wall_clock() {
        let clocks = |monotonic_ns, unix_ns, namespace_offset_ns| Clocks {
            boot_id: Some("boot".into()),
            monotonic_ns,
            unix_ns,
            namespace_offset_ns,
        };
        // Each was saved 100 ago, with an expiry 600 ahead.
        for (saved, offset_now) in [
            (clocks(9000, 5000, None), 8000),
            (clocks(9000, 5000, None), 0),
            (clocks(200, 5000, None), -800),
            // The wall clock has jumped since these.
            (clocks(1000, 0, None), 0),
            (clocks(1000, 0, Some(8000)), -800),
        ] {
            let now = clocks(1100, 5100, Some(offset_now));
            assert_eq!(now.translate(saved.monotonic_ns + 600, &saved), Moment(1600));
        }
    }
}
