//! A PREEMPT_RT kernel whose receive threads preempt each other.

use ratelimit_tests::{Testbed, doctor};

#[test]
fn run_refuses_to_start_and_doctor_says_why() {
    let bed = Testbed::new();
    let findings = doctor::examine(&bed.server, "eth0");
    assert!(findings.len() == 1 && findings[0]["check"] == "preemption", "{findings:?}");
    bed.run("run eth0").assert_fails(1, &[findings[0]["detail"].as_str().unwrap()]);
    assert_eq!(bed.program_id(), None);
}
