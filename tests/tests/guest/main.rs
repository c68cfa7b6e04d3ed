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
mod wireguard;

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

/// Bans as many sources as there is room for. Each CPU bans one first, and so takes a batch of the
/// LRU map's free elements that it never uses.
fn bans_keep_their_room(cpus: usize) {
    const ROOM: usize = 16_384;
    let bed = ratelimit_tests::Testbed::new();
    let _daemon = bed.start_with_config(
        "[default]\nrate = '1/day'\nban = { after = 1, within = '1s', for = '1d' }",
    );
    let program = bed.program().unwrap();
    let ban = |number: usize| {
        let frame = bed.udp(&format!("100.64.{}.{}", number / 256, number % 256)).frame().unwrap();
        assert_eq!(program.test_run(&frame, 2).unwrap(), ratelimit_tests::Verdict::Drop);
    };
    ratelimit_tests::on_cpus(cpus, ban);
    ratelimit_tests::on_cpus(1, |_| (cpus..ROOM).for_each(ban));
    assert_eq!(bed.json("status")["table"]["bans"], ROOM);
}
