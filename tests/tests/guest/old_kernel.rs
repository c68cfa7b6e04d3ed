//! Linux 5.10, which cannot load the filter.

use ratelimit_tests::Testbed;

#[test]
fn run_and_doctor_name_the_version_as_the_cause() {
    let bed = Testbed::new();
    let run = bed.run("run eth0");
    run.assert_fails(1, &["Linux 5.10", "too old", "5.18"]);
    assert_eq!((run.stderr.lines().count(), bed.program_id()), (1, None), "{run:?}");
    let doctor = bed.run("doctor eth0");
    assert!(doctor.code == 1 && doctor.stdout.contains("too old"), "{doctor:?}");
}
