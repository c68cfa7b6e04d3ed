//! Gives a capture's packets timestamps that never go backwards.
//!
//! Packets from different CPUs and interfaces are a little out of order, so they are sorted. A long
//! step back means that the clock was set or that files were joined. It counts as no time.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use ratelimit_common::time::SECOND;
use ratelimit_policy::clock::Moment;

/// A step back of up to this length is sorted. A longer one is taken for a change of clock.
const WINDOW: i128 = SECOND as i128;
const MAX_BUFFERED: usize = 1 << 15;
/// The time of the first packet. The program expects a host that has been up for some seconds.
pub const START: Moment = Moment(100 * SECOND);
/// Over a century, and far from overflowing.
const END: i128 = 1 << 62;

pub struct ReorderBuffer<T> {
    /// Added to the capture's timestamps.
    offset: Option<i128>,
    /// The offset before the last change of clock, in case that was only one wrong timestamp.
    earlier_offset: Option<i128>,
    newest: i128,
    released: Moment,
    in_order: VecDeque<(Moment, T)>,
    late: BTreeMap<(Moment, u64), T>,
    /// How many timestamps were earlier than one before them.
    pub steps_back: u64,
}

impl<T> ReorderBuffer<T> {
    pub fn new() -> Self {
        Self {
            offset: None,
            earlier_offset: None,
            newest: START.0.into(),
            released: Moment(0),
            in_order: VecDeque::new(),
            late: BTreeMap::new(),
            steps_back: 0,
        }
    }

    pub fn push(&mut self, stamp: Duration, item: T) {
        let time = self.place(stamp.as_nanos() as i128);
        let at = Moment(time.min(END) as u64);
        if time >= self.newest {
            self.newest = time;
            self.in_order.push_back((at, item));
        } else {
            self.steps_back += 1;
            self.late.insert((at, self.steps_back), item);
        }
    }

    fn place(&mut self, stamp: i128) -> i128 {
        let offset = *self.offset.get_or_insert(self.newest - stamp);
        let fits = |offset| stamp + offset >= self.newest - WINDOW;
        if let Some(earlier) = self.earlier_offset.filter(|&earlier| fits(earlier)) {
            (self.offset, self.earlier_offset) = (Some(earlier), None);
            return stamp + earlier;
        }
        if fits(offset) {
            return stamp + offset;
        }
        self.steps_back += 1;
        (self.offset, self.earlier_offset) = (Some(self.newest - stamp), Some(offset));
        self.newest
    }

    /// The earliest item, if no later input can sort before it.
    pub fn pop_ready(&mut self) -> Option<(Moment, T)> {
        let (oldest, _) = self.in_order.front()?;
        let full = self.in_order.len() + self.late.len() > MAX_BUFFERED;
        (full || i128::from(oldest.0) < self.newest - WINDOW).then(|| self.pop())?
    }

    pub fn pop(&mut self) -> Option<(Moment, T)> {
        let next = self.in_order.front().map_or(Moment::NEVER, |(at, _)| *at);
        let (at, item) = match self.late.first_entry().filter(|late| late.key().0 < next) {
            Some(late) => (late.key().0, late.remove()),
            None => self.in_order.pop_front()?,
        };
        self.released = self.released.max(at);
        Some((self.released, item))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ratelimit_testing::seeded;

    use super::*;

    /// Milliseconds after the first, and the position in `stamps`.
    fn ordered(stamps: &[u64]) -> Vec<(u64, usize)> {
        let (mut order, mut all) = (ReorderBuffer::new(), Vec::new());
        for (position, &stamp) in stamps.iter().enumerate() {
            order.push(Duration::from_millis(stamp), position);
            all.extend(std::iter::from_fn(|| order.pop_ready()));
        }
        all.extend(std::iter::from_fn(|| order.pop()));
        all.iter().map(|(at, position)| ((at.0 - all[0].0.0) / 1_000_000, *position)).collect()
    }

    #[test]
    fn disorder_is_sorted() {
        assert_eq!(ordered(&[5100, 5400, 5000, 5300]), [(0, 2), (100, 0), (300, 3), (400, 1)]);
    }

    #[test]
    fn time_goes_on_after_the_clock_was_set_back() {
        assert_eq!(ordered(&[9000, 9100, 1000, 1100]), [(0, 0), (100, 1), (100, 2), (200, 3)]);
    }

    #[test]
    fn a_stray_timestamp_adds_no_time() {
        assert_eq!(ordered(&[9000, 9100, 0, 9200]), [(0, 0), (100, 1), (100, 2), (200, 3)]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn nothing_is_lost_and_time_never_steps_back(
            stamps in prop::collection::vec(prop_oneof![0..5000u64, any::<u64>()], 1..50)
        ) {
            let all = ordered(&stamps);
            prop_assert!(all.is_sorted_by_key(|(at, _)| *at));
            prop_assert_eq!(all.len(), stamps.len());
        }
    }
}
