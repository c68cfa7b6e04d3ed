//! Who is served when a rule's total is reached.

use std::thread;
use std::time::{Duration, Instant};

use ratelimit_tests::{Family, Flood, Sources, Testbed, WireOptions};

use super::RuleCounts;
use super::storm::Storm;

const TOTAL: u64 = 2000;
const POLICY: &str = "[default]\nrate = 1000\ntotal = { rate = 2000 }";
const CALM: Duration = Duration::from_secs(1);
const SURGE: Duration = Duration::from_secs(3);

/// Fifty sources that together use a quarter of the total. Returns the share that got through.
fn elders(bed: &Testbed, length: Duration) -> f64 {
    let flood = Flood::lasting(length).rate(TOTAL / 4).sources(Sources::Cycle(50));
    let (sent, delivered) = bed.flood(&bed.udp("198.19.0.1"), flood);
    let theirs = delivered.by_source.iter().filter(|(it, _)| it.to_string().starts_with("198.19."));
    theirs.map(|(_, packets)| packets).sum::<u64>() as f64 / sent.packets as f64
}

/// `surge` runs the elders' traffic beside its own, and returns their share.
fn elders_are_served_first(surge: impl FnOnce(&Testbed) -> f64) {
    let bed = Testbed::alone(WireOptions::default());
    let _daemon = bed.start_with_config(POLICY);
    assert_eq!(elders(&bed, CALM), 1.0);
    let (before, start) = (RuleCounts::read(&bed, "default").passed, Instant::now());
    let share = surge(&bed);
    let most = TOTAL as f64 * (start.elapsed().as_secs_f64() + 1.0);
    let passed = RuleCounts::read(&bed, "default").passed - before;
    // The surge's first packets take the burst, before anything tells them from the elders'.
    assert!(share >= 0.99, "the elders got {share} through");
    assert!(passed as f64 <= most, "{passed} passed");
    assert!(passed >= TOTAL * SURGE.as_secs(), "only {passed} passed: the rest is for the new");
}

#[test]
#[ignore = "long"]
fn before_a_spoofed_flood() {
    let storm = Storm::at_full_speed(&Family::BOTH, 2);
    elders_are_served_first(|bed| storm.during(bed, || elders(bed, SURGE)).1);
}

#[test]
#[ignore = "long"]
fn before_a_crowd_that_stays_within_every_other_limit() {
    elders_are_served_first(|bed| {
        let crowd = Flood::lasting(SURGE).rate(20 * TOTAL).sources(Sources::Cycle(1000));
        let sender = bed.wire.sender().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| sender.flood(&bed.udp("100.64.0.1"), crowd).unwrap());
            elders(bed, SURGE)
        })
    });
}
