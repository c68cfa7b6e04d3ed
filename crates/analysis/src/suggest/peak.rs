//! The most packets in one second.

use ratelimit_common::time::SECOND;
use ratelimit_policy::clock::Moment;

/// Counts in windows of one second. A window starts with the first packet after the previous
/// window.
#[derive(Clone, Copy, Default)]
pub struct Peak {
    second_ends: Moment,
    in_second: u32,
    pub per_second: u32,
}

impl Peak {
    pub fn add(&mut self, at: Moment) {
        self.add_many(at, 1);
    }

    pub fn add_many(&mut self, at: Moment, packets: u32) {
        if at >= self.second_ends {
            (self.second_ends, self.in_second) = (at.plus(SECOND), 0);
        }
        self.in_second = self.in_second.saturating_add(packets);
        self.per_second = self.per_second.max(self.in_second);
    }
}
