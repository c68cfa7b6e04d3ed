//! What was set from the command line is kept.

use std::{fs, io::Write, net::Ipv4Addr};

use nix::mount::{MsFlags, mount};
use ratelimit_tests::{MAX_LIMITS, Testbed, different_overrides, eventually};
use serde_json::Value;

use super::{FLOODER, OTHER, VOLLEY, assert_says, volleys};

const STATE: &str = "/var/lib/ratelimit";
const CHANGES: &str = "/var/lib/ratelimit/default/changes.json";
const MINUTE: u64 = 60_000_000_000;

fn change_everything(bed: &Testbed) {
    bed.ok("set --rate 4/hour");
    bed.ok("set 10.1.0.0/16 --rate 6/hour");
    bed.ok("allow 192.0.2.1");
    bed.ok("deny 203.0.113.7 --for 2h");
    bed.ok("deny 198.51.100.7 --for 20m");
}

/// Each round has sources of its own, whose buckets are full.
fn effects(bed: &Testbed, round: u8) -> [usize; 5] {
    let [plain, overridden] = [0, 1].map(|network| format!("10.{network}.0.{round}"));
    volleys(bed, [&plain, &overridden, "192.0.2.1", FLOODER, OTHER])
}

#[test]
fn changes_survive_a_reload_a_crash_and_a_stop() {
    let bed = Testbed::new();
    let mut daemon = bed.start("--rate 3/hour");
    change_everything(&bed);
    bed.ok("reload");
    assert_eq!(effects(&bed, 1), [4, 6, VOLLEY, 0, 0]);
    daemon.kill();
    daemon = bed.start("--rate 3/hour");
    assert_eq!(effects(&bed, 2), [4, 6, VOLLEY, 0, 0]);
    bed.ok("unset 192.0.2.1");
    daemon.stop();
    daemon = bed.start("--rate 3/hour");
    assert_eq!(effects(&bed, 3), [4, 6, 4, 0, 0]);
    daemon.wait_for_log("earlier commands are still in force (4)");
}

#[test]
fn timed_changes_keep_their_ends_across_a_reboot() {
    let before = Testbed::new();
    let _crashes = before.start("--rate 3/hour");
    change_everything(&before);
    // The file as another boot, with a much longer uptime, wrote it half an hour ago.
    let mut file: Value = serde_json::from_str(&before.server.read(CHANGES).unwrap()).unwrap();
    let shift = |time: &mut Value, minutes: i64| {
        *time = time.as_u64().map(|it| it.strict_add_signed(minutes * MINUTE as i64)).into();
    };
    file["saved"]["boot_id"] = "an earlier boot".into();
    shift(&mut file["saved"]["unix_ns"], -30);
    shift(&mut file["saved"]["monotonic_ns"], 100_000);
    file["entries"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|it| shift(&mut it["until"], 100_000));

    let bed = Testbed::new();
    bed.server.run(|| Ok(fs::create_dir(format!("{STATE}/default"))?)).unwrap();
    bed.server.write(CHANGES, file.to_string()).unwrap();
    let _daemon = bed.start("--rate 3/hour");
    assert_eq!(effects(&bed, 1), [4, 6, VOLLEY, 0, 4]);
    let list = bed.json("list");
    let deny =
        list["entries"].as_array().unwrap().iter().find(|it| it["source"] == FLOODER).unwrap();
    assert_eq!(deny["origin"], "command_line");
    assert!((80 * 60..=90 * 60).contains(&deny["ends_in"].as_u64().unwrap()), "{deny}");
}

#[test]
fn of_a_set_and_an_edit_of_the_file_the_later_wins() {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config("[default]\nrate = '3/hour'");
    let reload = |config: &str| {
        bed.write_config(config);
        bed.ok("reload");
    };
    bed.ok("set --rate 4/hour");
    reload("[default]\nrate = '3/hour' # the same\n[deny]\nsources = ['192.0.2.1']");
    assert_eq!(volleys(&bed, ["10.0.0.1"]), [4]);
    reload("[default]\nrate = '5/hour'");
    assert_eq!(volleys(&bed, ["10.0.0.2"]), [5]);
    reload("[default]\nrate = '3/hour'");
    assert_eq!(volleys(&bed, ["10.0.0.3"]), [3]);
    bed.ok("set --rate 6/hour");
    assert_eq!(volleys(&bed, ["10.0.0.4"]), [6]);
}

#[test]
fn of_a_set_and_new_flags_the_later_wins() {
    let bed = Testbed::new();
    let mut daemon = bed.start("--rate 3/hour");
    bed.ok("set --rate 4/hour");
    for (rate, source) in [(5, FLOODER), (3, OTHER)] {
        daemon.kill();
        daemon = bed.start(&format!("--rate {rate}/hour"));
        assert_eq!(volleys(&bed, [source]), [rate]);
    }
}

fn with_a_small_disk() -> Testbed {
    let bed = Testbed::new();
    let small = || mount(Some("tmpfs"), STATE, Some("tmpfs"), MsFlags::empty(), Some("size=256k"));
    bed.server.run(|| Ok(small()?)).unwrap();
    bed
}

#[test]
fn a_full_disk_fails_set_and_deny_and_changes_nothing() {
    let bed = with_a_small_disk();
    let mut daemon = bed.start("--rate 3/hour");
    bed.ok("deny 203.0.113.7");
    let (stored, ballast) = (bed.server.read(CHANGES).unwrap(), format!("{STATE}/ballast"));
    bed.server.write(&ballast, vec![0; 1 << 20]).unwrap_err();
    for command in ["deny 198.51.100.7", "set --rate 9/hour"] {
        bed.run(command).assert_fails(1, &["No space left"]);
    }
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [0, 3]);
    assert_eq!(bed.server.read(CHANGES).unwrap(), stored);

    daemon.stop();
    let _daemon = bed.start("--rate 3/hour");
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [0, 3]);
    bed.server.run(|| Ok(fs::remove_file(&ballast)?)).unwrap();
    bed.ok("allow 198.51.100.7");
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [0, VOLLEY]);
}

#[test]
fn allow_and_unset_work_on_a_full_disk_and_are_stored_once_there_is_room() {
    let (bed, ballast) = (with_a_small_disk(), format!("{STATE}/ballast"));
    let mut daemon = bed.start("--rate 3/hour");
    bed.ok("deny 203.0.113.7 198.51.100.7");
    bed.server.write(&ballast, vec![0; 1 << 20]).unwrap_err();
    for command in ["allow 203.0.113.7", "allow 203.0.113.7", "unset 198.51.100.7", "status"] {
        assert_says(&bed.ok(command), &["not stored", "No space left"]);
    }
    bed.ok("reload");
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [VOLLEY, 3]);

    bed.server.run(|| Ok(fs::remove_file(&ballast)?)).unwrap();
    daemon.wait_for_log("stored again");
    assert!(!bed.ok("status").contains("not stored"));
    daemon.stop();
    let _daemon = bed.start("--rate 3/hour");
    assert_eq!(volleys(&bed, [FLOODER, OTHER]), [VOLLEY, 3]);
}

#[test]
fn spool_lines_stay_until_they_are_stored_and_apply_once() {
    let (bed, ballast) = (with_a_small_disk(), format!("{STATE}/ballast"));
    let append = |line: &str| {
        let path = format!("{STATE}/default/spool/commands");
        let open = || fs::File::options().create(true).append(true).open(&path);
        bed.server.run(|| Ok(open()?.write_all(format!("{line}\n").as_bytes())?)).unwrap();
    };
    let denied = |expected: &[&str]| {
        eventually(&format!("{expected:?}"), || {
            let list = bed.json("list");
            list["entries"].as_array().unwrap().iter().map(|it| &it["source"]).eq(expected)
        });
    };
    // The files get their blocks while there is room, and the link keeps a rename from freeing one.
    let taken = format!("{STATE}/default/spool/taken");
    bed.server.run(|| Ok(fs::create_dir_all(format!("{STATE}/default/spool"))?)).unwrap();
    bed.server.write(&taken, "deny 192.0.2.1 0 -1 a\n").unwrap();
    bed.server.run(|| Ok(fs::hard_link(&taken, format!("{STATE}/link"))?)).unwrap();
    append("deny 192.0.2.2 0 -1 a");
    bed.server.write(&ballast, vec![0; 1 << 20]).unwrap_err();
    let mut daemon = bed.start("");
    denied(&["192.0.2.1", "192.0.2.2"]);
    daemon.kill();
    daemon = bed.start("");
    denied(&["192.0.2.1", "192.0.2.2"]);

    bed.ok("unset 192.0.2.1");
    append("deny 192.0.2.3 0 -1 a");
    denied(&["192.0.2.2", "192.0.2.3"]);
    bed.server.run(|| Ok(fs::remove_file(&ballast)?)).unwrap();
    bed.ok("unset 192.0.2.2");
    daemon.kill();
    let _daemon = bed.start("");
    denied(&["192.0.2.3"]);
}

#[test]
fn allow_works_on_a_full_store() {
    let bed = Testbed::new();
    let deny =
        |n: u32| format!(r#"{{"source":"{}","access":"deny"}}"#, Ipv4Addr::from(10 << 24 | n));
    let entries = Vec::from_iter((0..100_000).map(deny)).join(",");
    let saved = r#"{"boot_id":null,"monotonic_ns":0,"unix_ns":0}"#;
    bed.server.run(|| Ok(fs::create_dir(format!("{STATE}/default"))?)).unwrap();
    let file = format!(r#"{{"version":1,"saved":{saved},"limits":[],"entries":[{entries}]}}"#);
    bed.server.write(CHANGES, file).unwrap();
    let _daemon = bed.start("--rate 3/hour");

    bed.run("deny 203.0.113.7").assert_fails(2, &["100000"]);
    assert_says(&bed.ok("allow 10.0.0.1"), &["not stored", "100000"]);
    assert_eq!(volleys(&bed, ["10.0.0.1", "10.0.0.2"]), [VOLLEY, 0]);
    assert!(!bed.ok("unset 10.0.0.2").contains("not stored"));
    assert!(bed.server.read(CHANGES).unwrap().contains("allow"));
}

#[test]
fn limits_that_no_longer_fit_are_left_out_and_named() {
    let bed = Testbed::new();
    let config = |count| different_overrides(count) + "[default]\nrate = '3/hour'";
    let mut daemon = bed.start_with_config(&config(1));
    for rate in [4, 5, 6] {
        bed.ok(&format!("set 10.{rate}.0.0/16 --rate {rate}/hour"));
    }
    bed.ok("deny 203.0.113.7");
    let effects = |round: u8| {
        let [a, b, c] = [4, 5, 6].map(|network| format!("10.{network}.0.{round}"));
        volleys(&bed, [&a, &b, &c, FLOODER])
    };
    let named = ["not in force", "10.6.0.0/16", "different limits"];

    // With the rule's rate and its `new_sources`, this leaves room for two more limits.
    bed.write_config(&config(MAX_LIMITS - 4));
    assert_says(&bed.ok("reload"), &named);
    assert_eq!(effects(1), [4, 5, 3, 0]);
    daemon.stop();
    daemon = bed.start("");
    daemon.wait_for_log("10.6.0.0/16");
    assert_says(&bed.ok("status"), &named);
    assert_eq!(effects(2), [4, 5, 3, 0]);

    // Other commands go on working, and a new limit is refused only if it needs room.
    bed.ok("deny 192.0.2.1");
    bed.ok("set 10.7.0.0/16 --rate 4/hour");
    for command in ["set 10.8.0.0/16 --rate 8/hour", "set 10.6.0.0/16 --rate 6/hour"] {
        bed.run(command).assert_fails(1, &["different limits"]);
    }
    bed.ok("unset 10.5.0.0/16");
    assert_eq!(effects(3), [4, 3, 6, 0]);
    assert!(!bed.ok("status").contains("not in force"));

    // The old value of a limit that was left out is the one that was in force.
    bed.write_config(&config(MAX_LIMITS - 3));
    assert_says(&bed.ok("reload"), &named);
    assert_says(&bed.ok("set 10.6.0.0/16 --rate 4/hour"), &[": 3/h", "-> 4/h"]);
}

#[test]
fn a_damaged_file_is_kept_and_named() {
    let bed = Testbed::new();
    let mut daemon = bed.start("--rate 3/hour");
    bed.ok("deny 203.0.113.7");
    let good = bed.server.read(CHANGES).unwrap();
    let damaged = [&good[..good.len() / 2], &good.replace("\"version\":1", "\"version\":99")];
    let kept = |number| format!("{CHANGES}.unusable-{number}");
    for (number, text) in (1..).zip(damaged) {
        daemon.stop();
        bed.server.write(CHANGES, text).unwrap();
        daemon = bed.start("--rate 3/hour");
        assert_says(&bed.ok("status"), &[&kept(number)]);
        bed.ok("deny 198.51.100.7");
        assert_eq!(volleys(&bed, [FLOODER, OTHER]), [3, 0]);
    }
    assert_eq!([1, 2].map(|number| bed.server.read(kept(number)).unwrap()), damaged);
}
