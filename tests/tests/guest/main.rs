//! Tests that need the cards, modules, CPUs or kernel of a QEMU guest.
//! `cargo xtask test --kernel` runs them, and `xtask/src/test/guests.rs` says on which guest.

mod cards;
mod devices;
mod old_kernel;
mod online_cpus_128;
mod possible_cpus_128;
mod realtime;
mod setup;
mod stacking;
mod tunnels;

const LIMIT: &str = "--rate 1/hour --burst 5";
const SOURCES: [&str; 2] = ["203.0.113.7", "2001:db8::7"];

/// Checks the guest's CPUs, as the kernel lists them, and that a limit holds there.
fn limits_hold_with_cpus(online: &str, possible: &str) {
    let bed = ratelimit_tests::Testbed::new();
    for (which, expected) in [("online", online), ("possible", possible)] {
        let listed = bed.server.read(format!("/sys/devices/system/cpu/{which}")).unwrap();
        assert_eq!(listed.trim(), expected);
    }
    let _daemon = bed.start(LIMIT);
    assert_eq!(SOURCES.map(|source| bed.passes(&bed.udp(source), 12)), [5, 5]);
}
