//! A guest with 2 CPUs that advertises 128, as small cloud machines do.

#[test]
fn limits_hold() {
    super::limits_hold_with_cpus("0-1", "0-127");
}
