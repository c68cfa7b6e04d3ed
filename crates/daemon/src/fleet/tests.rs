use std::{fs, path::Path};

use ratelimit_policy::{
    clock::{self, Moment},
    config::{Config, Flags},
    store::Changes,
    value::Source,
};
use ratelimit_testing::parsed;

use super::{
    cache::Cache,
    outbox::{BANS_PER_SECOND, MAX_SHARED_BANS, MAX_WAITING, Outbox},
    record::{Body, Edit, FleetKey, FleetRecord, RecordVersion, SharedBan, Timing},
    replica::{Replica, SyncState},
    *,
};

const SECOND: u64 = 1_000_000_000;
const NOW: Moment = Moment(50 * SECOND);
const TIMING: Timing = Timing { server_millis: 1_000_000, here: NOW };
const ENTRY: &str = r#"1 0 0 "entry""#;
const BAN: &str = r#"1 1060000 1060000 {"ban":{"host":"a","rule":"dns"}}"#;
const REMOVED: &str = r#"2 1000000 1060000 "removed""#;

fn parse(key: &str, value: &str) -> anyhow::Result<(FleetKey, FleetRecord)> {
    let key = key.parse()?;
    FleetRecord::parse(&key, value, TIMING).map(|record| (key, record))
}

fn replica(records: &[(&str, &str)]) -> Replica {
    let mut replica = Replica::default();
    merge(&mut replica, records);
    replica
}

fn merge(replica: &mut Replica, records: &[(&str, &str)]) {
    for (key, value) in records {
        let (key, record) = parse(key, value).unwrap();
        replica.merge(key, record);
    }
}

#[test]
fn keys_read_back_as_they_are_written() {
    for text in [
        "ban 2001:db8::/64",
        "deny 192.0.2.1",
        "allow 192.0.2.0/24  a tag * with spaces ",
        "limit * default",
        "limit 192.0.2.1",
        "temporary 192.0.2.1 *",
    ] {
        assert_eq!(parsed::<FleetKey>(text).to_string(), text);
    }
}

#[test]
fn malformed_records_are_refused() {
    for (key, value) in [
        ("deny", ENTRY),
        ("deny 192.0.2.1/24", ENTRY),
        ("block 192.0.2.1", ENTRY),
        ("ban 192.0.2.1 tag", BAN),
        ("limit *", ENTRY),
        ("deny 192.0.2.1", ""),
        ("deny 192.0.2.1", BAN),
        ("deny 192.0.2.1", r#"9007199254740992 0 0 "entry""#),
        ("deny 192.0.2.1", r#"1 18446744073709551615 0 "entry""#),
        ("ban 192.0.2.1", r#"1 0 0 {"ban":{"host":"a","rule":"dns"}}"#),
        ("limit * dns", r#"1 0 0 {"limit":{"limit":{"rate":"0"}}}"#),
    ] {
        assert!(parse(key, value).is_err(), "{key} = {value}");
    }
}

#[test]
fn an_expiry_is_the_time_left_on_the_servers_clock() {
    assert_eq!(parse("ban 192.0.2.1", BAN).unwrap().1.until, Moment(110 * SECOND));
    assert_eq!(parse("deny 192.0.2.1", r#"1 5 5 "entry""#).unwrap().1.until, NOW);
}

#[test]
fn the_higher_version_wins_in_either_order() {
    let (old, new) = (("deny 192.0.2.1", ENTRY), ("deny 192.0.2.1", REMOVED));
    assert_eq!(replica(&[old, new]).records, replica(&[new]).records);
    assert_eq!(replica(&[new, old]).records, replica(&[new]).records);
}

#[test]
fn what_the_server_lacks_is_restored_unless_it_may_have_been_removed() {
    let held = [("deny 192.0.2.1", ENTRY), ("deny 192.0.2.2", REMOVED), ("deny 192.0.2.3", ENTRY)];
    for (horizon, lost, left) in
        [(700, vec!["deny 192.0.2.2", "deny 192.0.2.3"], 3), (701, vec![], 1)]
    {
        let mut replica = replica(&held);
        replica.sync.caught_up_at = 700;
        replica.start_comparison();
        merge(&mut replica, &[("deny 192.0.2.1", ENTRY), ("deny 192.0.2.2", ENTRY)]);
        let keys = replica.caught_up(1000, horizon, NOW);
        assert_eq!(Vec::from_iter(keys.iter().map(FleetKey::to_string)), lost);
        assert_eq!(replica.records.len(), left);
    }
}

#[test]
fn a_routine_comparison_does_not_restore_what_expired_while_the_host_was_suspended() {
    let for_an_hour = r#"1 4600000 4600000 "entry""#;
    for (server_millis, lost) in [(1_010_000, 2), (4_700_000, 1)] {
        let mut replica = replica(&[("deny 192.0.2.1", ENTRY), ("deny 192.0.2.2", for_an_hour)]);
        replica.start_routine_comparison(Timing { server_millis, here: NOW });
        assert_eq!(replica.caught_up(server_millis, 0, NOW).len(), lost);
    }
}

#[test]
fn edits_are_the_difference_and_lead_to_the_same_changes() {
    let mut replica = replica(&[
        ("deny 192.0.2.1", ENTRY),
        ("deny 192.0.2.2", ENTRY),
        ("limit * default", r#"1 0 0 {"limit":{"limit":{"rate":"5"}}}"#),
    ]);
    let before = View::of(&replica, NOW).all;
    let mut after = Changes::clone(&before);
    let config = config("default.rate = 100");
    let set = r#"{"limit":{"burst":"7"},"duration":"1m"}"#;
    after.set(&serde_json::from_str(set).unwrap(), &config, &before, NOW).unwrap();
    let unset = r#"{"sources":{"sources":["192.0.2.2"]}}"#;
    after.unset(&serde_json::from_str(unset).unwrap(), &config, NOW).unwrap();

    let edits = edits(&before, &after, &[], NOW);
    let keys = Vec::from_iter(edits.iter().map(|edit| edit.key.to_string()));
    assert_eq!(keys, ["temporary * default", "deny 192.0.2.2"]);
    for Edit { key, until, body } in edits {
        replica.merge(
            key,
            FleetRecord {
                version: RecordVersion(2),
                until,
                kept_until: until,
                kept_on_server: None,
                body,
            },
        );
    }
    let result = View::of(&replica, NOW).all;
    assert!(result.settings(NOW).eq(after.settings(NOW)));
    assert!(result.entries(NOW).eq(after.entries(NOW)));
}

#[test]
fn only_bans_that_changed_reach_the_kernel() {
    let mut replica = replica(&[("ban 192.0.2.1", BAN), ("ban 192.0.2.2", BAN)]);
    let before = View::of(&replica, NOW);
    merge(&mut replica, &[("ban 192.0.2.2", REMOVED), ("ban 192.0.2.3", BAN)]);
    let after = before.with_bans_of(&replica);
    let imposed = vec![(parsed("192.0.2.3/32"), Moment(110 * SECOND))];
    let lifted = vec![parsed("192.0.2.2/32")];
    assert_eq!(after.bans_since(&before, NOW), BanChanges { imposed, lifted });
    let at_start = after.bans_since(&after.without_bans(), NOW);
    assert_eq!((at_start.imposed.len(), at_start.lifted.len()), (2, 0));
    assert_eq!(View::default().bans_since(&after, NOW).lifted.len(), 2);
}

#[test]
fn bans_are_shared_at_a_bounded_rate_and_up_to_a_bounded_number() {
    let source = |n: usize| Source::from(std::net::IpAddr::from((n as u32).to_be_bytes()));
    let (mut outbox, mut replica) = (Outbox::default(), Replica::default());
    for n in 0..MAX_WAITING + 5 {
        let ban = SharedBan { host: "a".into(), rule: "dns".into() };
        outbox.add(source(n), ban, Moment(100 * SECOND));
    }
    assert_eq!(outbox.left_out, 5);
    let mut send = |replica: &Replica, now| {
        let due = outbox.due(replica, Moment(now));
        outbox.sent(&due);
        due.len()
    };
    let sent = [0, SECOND - 1, SECOND].map(|later| send(&replica, NOW.0 + later));
    assert_eq!(sent, [BANS_PER_SECOND, 0, BANS_PER_SECOND]);
    for n in 3..MAX_SHARED_BANS {
        replica.merge(FleetKey::Ban(source(1 << 24 | n)), parse("ban 192.0.2.1", BAN).unwrap().1);
    }
    assert_eq!(send(&replica, NOW.0 + 2 * SECOND), 3);
}

#[test]
fn the_cache_keeps_records_for_its_own_fleet_and_survives_damage() {
    let folder = tempfile::tempdir().unwrap();
    let cache = |table: &str| Cache::new(folder.path(), &config(table).fleet.unwrap());
    let own = cache("fleet.url = 'redis://:old@server'");
    let until = clock::after(std::time::Duration::from_secs(60));
    let record = FleetRecord {
        version: RecordVersion(7),
        until,
        kept_until: Moment::NEVER,
        kept_on_server: None,
        body: Body::Entry,
    };
    let sync = SyncState { host_id: 1, caught_up_at: 2, horizon: 3, ..SyncState::default() };
    let saved = Replica::new([(parsed("deny 192.0.2.1 tag"), record)].into(), sync);
    own.save(&saved).unwrap();

    let loaded = cache("fleet.url = 'redis://:new@server'").load();
    assert_eq!((&loaded.records, &loaded.sync), (&saved.records, &saved.sync));
    assert!(cache("fleet = { url = 'redis://server', prefix = 'b' }").load().records.is_empty());

    let path = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    fs::write(&path, include_str!("version-1.json")).unwrap();
    let loaded = own.load();
    assert_eq!((loaded.records.len(), loaded.sync.host_id, loaded.sync.horizon), (2, 1, 3));

    fs::write(&path, r#"{"version":2}"#).unwrap();
    assert!(own.load().records.is_empty());
    assert!(path.with_added_extension("unusable").exists());
}

#[track_caller]
fn config(text: &str) -> Config {
    Config::parse(text, Path::new("/etc/test.toml"), &Flags::default()).unwrap()
}
