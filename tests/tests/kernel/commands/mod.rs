//! The real daemon and commands, with test runs of the attached program as traffic.

mod access;
mod bans;
mod cpus;
mod examples;
mod fuzz;
mod lifecycle;
mod limits;
mod lists;
mod permissions;
mod refusals;
mod reload;
mod ssh;
mod stored;
mod time_namespace;

use ratelimit_tests::{Program, Testbed, Verdict};

const FLOODER: &str = "203.0.113.7";
const OTHER: &str = "198.51.100.7";
/// More than any burst in these tests, whose rates refill nothing while they run.
const VOLLEY: usize = 32;

/// How many packets of a volley from each source pass.
#[track_caller]
fn volleys<const N: usize>(bed: &Testbed, sources: [&str; N]) -> [usize; N] {
    sources.map(|source| bed.passes(&bed.udp(source), VOLLEY))
}

fn attached(bed: &Testbed) -> Program {
    Program::attached(&bed.server, "eth0").unwrap().expect("no program is attached")
}

/// How many of `count` runs pass. A test run that repeats by itself first waits milliseconds for
/// the kernel, and so would leave gaps in the traffic.
fn runs(program: &Program, frame: &[u8], count: u64) -> u64 {
    (0..count).filter(|_| program.test_run(frame, 1).unwrap() == Verdict::Pass).count() as u64
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in:\n{text}");
    }
}
