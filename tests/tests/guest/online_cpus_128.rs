//! A guest with 128 running CPUs.

#[test]
#[ignore = "long"]
fn limits_hold() {
    super::limits_hold_with_cpus("0-127", "0-127");
}

#[test]
#[ignore = "long"]
fn bans_keep_their_room() {
    super::bans_keep_their_room(128);
}
