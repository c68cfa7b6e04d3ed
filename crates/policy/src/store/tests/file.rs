use std::fs;

use ratelimit_testing::assert_refused;

use super::*;
use crate::{
    clock::{self, Clocks},
    store::format::decode,
};

const VERSION_1: &str = include_str!("version-1.json");

fn version_1_at(boot: &str, monotonic: u64, unix: u64) -> Changes {
    let (monotonic_ns, unix_ns) = (monotonic * SECOND, unix * SECOND);
    let (boot_id, namespace_offset_ns) = (Some(boot.into()), Some(0));
    let now = Clocks { boot_id, monotonic_ns, unix_ns, namespace_offset_ns };
    decode(VERSION_1.as_bytes(), &now).unwrap()
}

fn limiter_with_changes(now: Moment) -> Limiter {
    let mut limiter = Limiter { now, ..Limiter::new() };
    limiter.set("rate=10 total=900").unwrap();
    limiter.set("burst=3 for=1m").unwrap();
    limiter.set("source=2001:db8::/48 rule=dns rate=30/min algorithm=sliding-window").unwrap();
    limiter.deny("203.0.113.7", Some("f2b"), Some("10m"));
    limiter.deny("203.0.113.8", None, None);
    limiter
}

#[test]
fn version_1_stays_readable() {
    assert_eq!(
        version_1_at("first", 1000, 5000),
        limiter_with_changes(Moment(1000 * SECOND)).local
    );
}

#[test]
fn the_wall_clock_counts_only_across_boots() {
    for (boot, monotonic, unix, left) in [
        ("first", 1100, 0, Some(500)),
        ("first", 1100, 9_000_000, Some(500)),
        ("first", 1600, 5000, None),
        ("second", 20, 5100, Some(500)),
        ("second", 9000, 5100, Some(500)),
        ("second", 20, 0, Some(600)),
        ("second", 20, 5600, None),
    ] {
        let changes = version_1_at(boot, monotonic, unix);
        let ends: Vec<_> = changes.entries(Moment(0)).map(|(_, end)| end).collect();
        let timed = left.map(|left| Moment((monotonic + left) * SECOND));
        assert_eq!(ends, Vec::from_iter(timed.into_iter().chain([Moment::NEVER])));
    }
}

#[test]
fn the_first_start_of_a_boot_fixes_the_ends() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("changes.json");
    let now = Clocks::now();
    fs::write(&path, VERSION_1.replace("5000000000000", &now.unix_ns.to_string())).unwrap();
    let changes = Store::open(&path).changes;
    assert_eq!(changes.entries(Moment(0)).count(), 2);
    let jumped = Clocks { unix_ns: u64::MAX, ..now };
    assert_eq!(decode(&fs::read(&path).unwrap(), &jumped).unwrap(), changes);
}

#[test]
fn changes_come_back_and_abandoned_drafts_go() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/changes.json");
    let changes = limiter_with_changes(clock::now()).local;
    Store::open(&path).store.save(&changes).unwrap();
    std::mem::forget(crate::files::Draft::of(&path).unwrap());
    let opened = Store::open(&path);
    assert_eq!((opened.changes, opened.damage), (changes, None));
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn an_unusable_file_is_kept_and_named() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("changes.json");
    let newer = VERSION_1.replace("\"version\": 1", "\"version\": 2");
    for ((content, cause), number) in
        [("", "EOF"), (&VERSION_1[..300], "EOF"), (&newer, "version 2")].into_iter().zip(1..)
    {
        fs::write(&path, content).unwrap();
        let Opened { mut store, changes, damage } = Store::open(&path);
        store.save(&changes).unwrap();
        let (kept, damage) = (format!("{}.unusable-{number}", path.display()), damage.unwrap());
        assert!(damage.contains(&kept) && damage.contains(cause), "{damage}");
        assert_eq!(fs::read_to_string(kept).unwrap(), content);
        assert_eq!(changes, Changes::default());
    }
}

#[test]
fn a_failed_save_is_an_error() {
    let directory = tempfile::tempdir().unwrap();
    let state = directory.path().join("state");
    let mut store = Store::open(&state.join("changes.json")).store;
    fs::write(&state, "a file in place of the directory").unwrap();
    assert_refused(store.save(&Changes::default()), &["cannot store", "changes.json"]);
}
