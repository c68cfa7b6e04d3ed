//! A guest with 128 running CPUs.

#[test]
#[ignore = "long"]
fn limits_hold() {
    super::limits_hold_with_cpus("0-127", "0-127");
}
