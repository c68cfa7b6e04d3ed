//! The harness, with a real daemon.

use crate::*;

#[test]
fn the_wire_the_test_runs_and_the_counters_agree() {
    let bed = Testbed::new();
    let mut daemon = bed.start_with_config("[default]\nrate = \"1/hour\"\nburst = 20\n");
    let (sent, delivered) = bed.flood(&bed.udp("203.0.113.7"), Flood::of(20_000));
    assert_eq!((sent.packets, delivered.packets), (20_000, 20));
    assert_eq!(bed.passes(&bed.udp("2001:db8::7"), 32), 20);
    assert_eq!(bed.test_run(&bed.udp("203.0.113.8").frame().unwrap(), 100), Verdict::Drop);
    assert_eq!(bed.counters(), Counters { passed: 60, dropped: 20_072, would_drop: 0 });

    daemon.wait_for_log("eth0");
    daemon.kill();
    assert!(bed.program_id().is_some());
    bed.start("").stop();
    assert_eq!(bed.program_id(), None);
    assert_eq!(bed.run("status").code, 1);
}
