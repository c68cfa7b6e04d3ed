//! A guest with 2 CPUs that advertises 128, as small cloud machines do.

#[test]
fn limits_hold() {
    super::limits_hold_with_cpus("0-1", "0-127");
}

#[test]
#[ignore = "long"]
fn bans_keep_their_room() {
    super::bans_keep_their_room(2);
}

/// What a packet costs depends on whether its source has room in the verdict cache.
#[test]
fn the_online_cpus_have_as_large_a_cache_as_on_a_machine_with_two() {
    let bed = ratelimit_tests::Testbed::new();
    let _daemon = bed.start(super::LIMIT);
    let program = bed.program().unwrap();
    let maps = program.info().unwrap().map_ids().unwrap().unwrap().into_iter();
    let mut maps = maps.map(|id| aya::maps::MapInfo::from_id(id).unwrap());
    let cache = maps.find(|map| map.name() == b"CACHE").unwrap();
    assert_eq!(cache.max_entries(), 2 * 49_152 + 126 * 256);
}
