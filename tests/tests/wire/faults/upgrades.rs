//! A successor whose maps differ from those that it finds.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;

use aya::maps::{HashMap, Map, MapData};
use aya_obj::generated::bpf_map_type::{BPF_MAP_TYPE_ARRAY, BPF_MAP_TYPE_LRU_HASH};
use ratelimit_tests::{Daemon, Flood, Process, Signal, Sources, Testbed, eventually};

use super::listed;
use super::siege::{BANNED, POLICY, Siege, served};

const PINS: &str = "/sys/fs/bpf/ratelimit/default";
const KNOWN: u32 = 500;
/// What the first release stored for `1/hour` with a burst of 3.
const LAYOUT_3_VERSION: u64 = 0xda136e98;

/// With this budget, only who is known gets in.
fn policy(max_sources: u32) -> String {
    format!("max_sources = {max_sources}\nnew_sources = '1/hour'\n{POLICY}")
}

/// Runs `upgrade`, which replaces the daemon, and checks all that must survive it.
fn survives(refills: u64, upgrade: impl FnOnce(&Testbed, Daemon) -> Daemon) {
    let bed = Testbed::new();
    let daemon = bed.start_with_config(POLICY);
    let known = || {
        let each = Flood::of(KNOWN.into()).sources(Sources::Cycle(KNOWN));
        bed.flood(&bed.udp("198.19.0.1").ports(40000, 53), each).1.packets
    };
    assert_eq!(known(), u64::from(KNOWN));
    bed.ok("set 192.0.2.9 --rate 1/hour --burst 3");
    let _successor = Siege { refills }.during(&bed, || {
        let before = bed.counters();
        let settled = || bed.counters().since(before).total() > 2000;
        eventually("the siege's sources to be known and their verdicts cached", settled);
        upgrade(&bed, daemon)
    });

    assert!(served(&bed, "192.0.2.1", 1) + served(&bed, "192.0.2.2", 1) < 2, "no budget holds");
    assert_eq!(known(), u64::from(KNOWN));
    assert_eq!(served(&bed, "192.0.2.9", 5), 3);
    assert_eq!(listed(&bed, "bans").len(), BANNED.len());
    assert_eq!(working_folders(&bed).len(), 1);
}

fn working_folders(bed: &Testbed) -> Vec<PathBuf> {
    let list = || Ok(fs::read_dir(PINS)?.map(|entry| entry.unwrap().path()).collect::<Vec<_>>());
    let all = bed.server.run(list).unwrap().into_iter();
    all.filter(|path| path.to_string_lossy().contains("/maps-")).collect()
}

#[test]
fn a_changed_max_sources() {
    survives(0, |bed, mut daemon| {
        for (max_sources, ending) in [(1 << 19, Signal::SIGUSR2), (1024, Signal::SIGKILL)] {
            daemon.end(ending);
            daemon = bed.start_with_config(&policy(max_sources));
            assert_eq!(bed.json("status")["table"]["max_sources"], max_sources);
        }
        daemon
    });
}

#[test]
fn crashes_in_the_middle_of_a_migration() {
    survives(0, |bed, mut daemon| {
        let start = std::time::Instant::now();
        daemon.kill();
        bed.start_with_config(&policy(2048)).kill();
        let start_takes = start.elapsed();
        for step in 0..12 {
            bed.write_config(&policy(4096 << (step % 3)));
            let _starting = Process::spawn(bed.limiter().command("run eth0")).unwrap();
            thread::sleep(start_takes * step / 10);
        }
        bed.start("")
    });
}

#[test]
fn another_map_layout() {
    survives(1, |bed, mut daemon| {
        assert!(daemon.end(Signal::SIGUSR2).success());
        let folder = working_folders(bed).remove(0);
        bed.server.run(|| give_other_layout(&folder)).unwrap();
        bed.start_with_config(&policy(262_144))
    });
}

/// Leaves the pins as another build would have: records whose bytes mean something else, a map of
/// another shape, one that is missing and one that is unknown. The program that runs keeps the maps
/// that it has.
fn give_other_layout(folder: &Path) -> anyhow::Result<()> {
    let replace = |name: &str, kind, key_size: usize, value_size| -> anyhow::Result<MapData> {
        let shape = aya_obj::Map::new_from_params(kind, key_size as u32, value_size, 4096, 0);
        let map = MapData::create(shape, name, None)?;
        fs::remove_file(folder.join(name)).ok();
        map.pin(folder.join(name))?;
        Ok(map)
    };
    replace("RECORDS", BPF_MAP_TYPE_LRU_HASH as u32, 12, 16)?;
    for name in ["CONTROL", "STATE", "RETIRED"] {
        replace(name, BPF_MAP_TYPE_ARRAY as u32, 4, 24)?;
    }
    fs::remove_file(folder.join("ADMISSION"))?;
    Ok(fs::rename(folder, folder.with_file_name("maps-99-262144"))?)
}

/// From each record's `last_seen` to its `full_at`, until which it cannot be evicted.
fn minutes_until_full(bed: &Testbed) -> Vec<u64> {
    let pin = working_folders(bed).remove(0).join("RECORDS");
    let read = || {
        let records =
            HashMap::<_, u64, [u32; 18]>::try_from(Map::HashMap(MapData::from_pin(&pin)?))?;
        Ok(records.iter().collect::<Result<Vec<_>, _>>()?)
    };
    let minutes = |(_, [.., last_seen, full_at, _]): (u64, [u32; 18])| {
        ((u64::from(full_at.wrapping_sub(last_seen)) << 26) as f64 / 60e9).round() as u64
    };
    let mut all = Vec::from_iter(bed.server.run(read).unwrap().into_iter().map(minutes));
    all.sort_unstable();
    all
}

/// The maps of the first release, written out word by word.
#[test]
fn layout_3_hands_over_its_bans_known_sources_and_buckets() {
    let bed = Testbed::new();
    let config = "new_sources = '1/hour'\ndefault = { rate = '1/hour', burst = 3 }";
    let mut daemon = bed.start_with_config(config);
    assert_eq!(bed.passes(&bed.udp("192.0.2.1"), 5), 3);
    assert!(daemon.end(Signal::SIGUSR2).success());
    let folder = working_folders(&bed).remove(0);

    let plant = || {
        // The first rule's id, or none; and a /32.
        let key = |host: u32, rule: u32| [0, 0xcb00_7100 | host, 0, 0, rule << 12 | 32];
        let create = |name: &str, value_size| -> anyhow::Result<Map> {
            let shape = aya_obj::Map::new_from_params(
                BPF_MAP_TYPE_LRU_HASH as u32,
                20,
                value_size,
                4096,
                0,
            );
            let map = MapData::create(shape, name, None)?;
            map.pin(folder.join(name))?;
            Ok(Map::LruHashMap(map))
        };
        fs::remove_dir_all(&folder)?;
        fs::create_dir(&folder)?;
        let now = ratelimit_policy::clock::now().0;
        let (hour, version) = (3_600_000_000_000u64, LAYOUT_3_VERSION);
        let spent = [(now + 3 * hour) << 8, 0, version, 3, 2, 0];
        let idle_client = [(now - 1) << 8, 0, version, 50, 0, 0];
        let mut sources = HashMap::<_, [u32; 5], [u64; 6]>::try_from(create("SOURCES", 48)?)?;
        sources.insert(key(1, 0x402), spent, 0)?;
        sources.insert(key(9, 0x402), idle_client, 0)?;
        HashMap::<_, [u32; 5], [u64; 6]>::try_from(create("PROBATION", 48)?)?.insert(
            key(2, 0x402),
            [0u64; 6],
            0,
        )?;
        HashMap::<_, [u32; 5], [u64; 2]>::try_from(create("BANS", 16)?)?.insert(
            key(3, 0),
            [now + hour, 0x402],
            0,
        )?;
        Ok(fs::rename(&folder, folder.with_file_name("maps-3-262144"))?)
    };
    bed.server.run(plant).unwrap();

    let _successor = bed.start_with_config(config);
    let imported = minutes_until_full(&bed);
    let passes =
        [4, 5, 6, 1, 2, 3].map(|host| bed.passes(&bed.udp(&format!("203.0.113.{host}")), 5));
    // The first three are new, and use up the budgets for a first try and for a retry.
    assert_eq!(passes, [3, 3, 0, 0, 3, 0]);
    assert_eq!(listed(&bed, "bans").len(), 1);
    assert_eq!(bed.counters().total(), 35);
    assert_eq!(imported, [0, 0, 180]);
}
