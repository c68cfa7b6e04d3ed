use std::ops::Range;

use bytemuck::Zeroable;
use ratelimit_common::{
    address::{Address, Family},
    hash::position,
    policy::RuleId,
    state::{AdmissionFilter, AdmissionLine, RecordId, SourceKey},
    time::{Epoch, Moment},
};

/// A sixty-fourth of the default filter and table: shares depend only on the load of a line.
const SCALE: u32 = 64;
const LINES: u32 = 65_536 / SCALE;
const FULL_TABLE: u32 = 262_144 / SCALE;
const MILLION: u32 = 1_000_000 / SCALE;
const NEW_SOURCES: Range<u32> = 1 << 31..(1 << 31) + 50_000;

struct Lines(Vec<AdmissionLine>, Family);

impl Lines {
    fn of_both_families() -> [Self; 2] {
        [Family::IPV4, Family::IPV6]
            .map(|family| Self((0..LINES).map(|_| AdmissionLine::zeroed()).collect(), family))
    }

    /// Sources are consecutive addresses or /64s, as a weak hash would like least.
    fn filter(&self, source: u32) -> AdmissionFilter<'_> {
        let (address, prefix) = match self.1 {
            Family::IPV4 => (Address::ipv4(source), 32),
            _ => (Address { high: 0x2001_0db8 << 32 | u64::from(source), low: 1 }, 64),
        };
        let id = SourceKey::new(RuleId(2), self.1, address, prefix).id(0x5eed);
        AdmissionFilter { line: &self.0[position(id.0, LINES) as usize], id }
    }

    fn share(&self, sources: Range<u32>, test: impl Fn(AdmissionFilter) -> bool) -> f64 {
        let total = sources.len() as f64;
        sources.filter(|&source| test(self.filter(source))).count() as f64 / total
    }
}

fn epoch(number: u64) -> Epoch {
    Epoch::at(Moment(number << 39))
}

#[test]
fn a_source_is_known_for_its_epoch_and_the_next_whatever_else_comes() {
    for first in [0, 1, 127, 254, 255, 256, 511] {
        for lines in Lines::of_both_families() {
            let known_in = |at| lines.share(0..FULL_TABLE, |it| it.is_known(epoch(at)));
            (0..FULL_TABLE).for_each(|source| lines.filter(source).mark_known(epoch(first)));
            assert_eq!((known_in(first), known_in(first + 1)), (1.0, 1.0));
            assert_eq!(known_in(first + 3), 0.0);

            for source in NEW_SOURCES.take(10_000) {
                lines.filter(source).mark_recent();
                lines.filter(source).mark_known(epoch(first + 1));
            }
            // A CPU whose clock is still in the first epoch must find them too.
            assert_eq!((known_in(first), known_in(first + 1)), (1.0, 1.0));
        }
    }
}

#[test]
fn a_source_is_known_in_a_line_that_lay_unused_for_any_time() {
    for idle in 0..600 {
        let line = AdmissionLine::zeroed();
        let (earlier, later) = (
            AdmissionFilter { line: &line, id: RecordId(0) },
            AdmissionFilter { line: &line, id: RecordId(!1) },
        );
        earlier.mark_known(epoch(7));
        later.mark_known(epoch(7 + idle));
        assert!(later.is_known(epoch(7 + idle)) && later.is_known(epoch(8 + idle)), "{idle}");
    }
}

#[test]
fn few_new_sources_are_taken_for_known_beside_a_full_table() {
    for lines in Lines::of_both_families() {
        for at in [3, 4] {
            (0..FULL_TABLE).for_each(|source| lines.filter(source).mark_known(epoch(at)));
        }
        let mistaken = lines.share(NEW_SOURCES, |it| it.is_known(epoch(4)));
        assert!(mistaken < 0.02, "{mistaken}");
    }
}

#[test]
fn a_refused_source_is_remembered_through_a_million_new_sources_a_second() {
    for lines in Lines::of_both_families() {
        let (refused, mut next) = (0..MILLION / 4, MILLION);
        let mut flood = |count| {
            (next..next + count).for_each(|source| lines.filter(source).mark_recent());
            next += count;
        };
        flood(20 * MILLION);
        let mistaken = lines.share(NEW_SOURCES, |it| it.is_recent());
        assert!(mistaken < 0.016, "{mistaken}");

        refused.clone().for_each(|source| lines.filter(source).mark_recent());
        // TCP repeats its SYN after one second, and 95% of clients are to get in.
        flood(MILLION);
        let remembered = lines.share(refused, |it| it.is_recent());
        assert!(remembered >= 0.95, "{remembered}");
    }
}
