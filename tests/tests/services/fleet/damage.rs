//! The server's keys are damaged while the hosts stay connected.

use super::*;

const RECORDS: &str = "ratelimit:records";
const LOG: &str = "ratelimit:log";

/// Writes a record and its line in the log in one step, as a host does.
fn plant(redis: &Redis, key: &str, value: &str, score: &str) {
    let script = "redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
        redis.call('ZADD', KEYS[2], ARGV[3], ARGV[1])";
    redis.ask(&["EVAL", script, "2", RECORDS, LOG, key, value, score]).unwrap();
}

#[test]
fn a_fleet_log_that_lacks_records_or_hides_them_is_rebuilt() {
    let mut redis = server("");
    let mut first = Member::joined(&mut redis, "first");
    let sources = Vec::from_iter((0..5000).map(|n| format!("2001:db8:{n:x}::1")));
    first.bed.ok(&format!("deny {} --fleet", sources.join(" ")));
    // No host is left to restore anything, so the records on the server have to do.
    first.daemon().stop();
    let rescore = |score| {
        format!(
            "for _, key in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1)) do
            redis.call('ZADD', KEYS[1], {score}, key) end"
        )
    };
    for damage in [
        // As when the log is lost between two pages of a restore.
        "redis.call('ZREMRANGEBYRANK', KEYS[1], 0, 1999)".to_owned(),
        "redis.call('DEL', KEYS[1])".to_owned(),
        "redis.call('ZPOPMIN', KEYS[1]) redis.call('ZADD', KEYS[1], 1, 'stray')".to_owned(),
        rescore(7),
        rescore(0),
    ] {
        redis.ask(&["EVAL", &damage, "1", LOG]).unwrap();
        assert_eq!(Member::joined(&mut redis, "new").entries().len(), 5000, "{damage}");
    }
}

#[test]
fn fleet_changes_still_arrive_after_a_huge_number_on_the_server() {
    let (redis, [a, b, _]) = fleet();
    let mut sources = (1..).map(|last| format!("203.0.113.{last}"));
    let mut still_works = || {
        b.list();
        for source in sources.by_ref().take(3) {
            a.bed.ok(&format!("deny {source} --fleet"));
            assert!(!a.passes(&source));
            b.wait_dropped(&source);
            b.bed.ok(&format!("unset {source} --fleet"));
            a.wait_passed(&source);
        }
    };
    for number in ["4000000000000000", "9007199254740990", "1000000000000000000", "1e300", "inf"] {
        plant(&redis, "deny 198.51.100.1", r#"1 0 0 "entry""#, number);
        still_works();
        for field in ["#clock", "#born", "#horizon"] {
            redis.ask(&["HSET", RECORDS, field, number]).unwrap();
        }
        still_works();
    }

    plant(&redis, "deny 198.51.100.2", r#"9007199254740990 0 0 "entry""#, "9007199254740990");
    b.wait_dropped("198.51.100.2");
    redis.ask(&["FLUSHALL"]).unwrap();
    a.bed.ok("unset 198.51.100.2 --fleet");
    b.wait_passed("198.51.100.2");
    still_works();
    a.bed.run("deny 198.51.100.2 --fleet").assert_fails(1, &["highest possible version"]);
}

#[test]
fn fleet_changes_that_were_written_under_a_damaged_clock_come_into_force() {
    let mut redis = server("");
    let huge = "1000000000000000000";
    redis.ask(&["HSET", RECORDS, "#born", "1", "#clock", huge, "#horizon", "0"]).unwrap();
    plant(&redis, "deny 203.0.113.1", &format!(r#"{huge} 0 0 "entry""#), huge);
    assert_eq!(Member::joined(&mut redis, "a").entries(), ["203.0.113.1"]);
}

#[test]
fn fleet_hosts_repair_differences_that_leave_no_trace_in_the_log() {
    let (mut redis, [a, b, _]) = fleet();
    a.bed.ok("deny 203.0.113.1 --fleet");
    a.bed.ok("deny 203.0.113.2 --for 1h --fleet");
    b.list();
    let script = "for _, key in ipairs(ARGV) do
        redis.call('HDEL', KEYS[1], key) redis.call('ZREM', KEYS[2], key) end";
    redis
        .ask(&["EVAL", script, "2", RECORDS, LOG, "deny 203.0.113.1", "deny 203.0.113.2"])
        .unwrap();
    // Behind the place up to which the hosts have read.
    plant(&redis, "deny 203.0.113.3", r#"1 0 0 "entry""#, "1");
    let d = Member::joined(&mut redis, "d");
    for member in [&a, &b, &d] {
        eventually("the same entries", || {
            member.entries() == ["203.0.113.1", "203.0.113.2", "203.0.113.3"]
        });
    }
}

#[test]
fn fleet_keys_of_the_wrong_type_are_replaced() {
    let (mut redis, [a, b, _]) = fleet();
    let mut expected = Vec::new();
    for (last, name) in (1..).zip(["log", "expiry", "records", "hosts", "bookmark:*"]) {
        let overwrite = "for _, key in ipairs(redis.call('KEYS', ARGV[1])) do
            redis.call('DEL', key) redis.call('LPUSH', key, 'x') end";
        expected.push(format!("203.0.113.{last}"));
        a.bed.ok(&format!("deny 203.0.113.{last} --for 1h --fleet"));
        redis.ask(&["EVAL", overwrite, "0", &format!("ratelimit:{name}")]).unwrap();
        eventually(name, || b.entries() == expected);
        assert!(redis.ask(&["ZCARD", "ratelimit:expiry"]).unwrap().contains(&last.to_string()));
        a.bed.ok("status --fleet");
    }
    redis.ask(&["SET", LOG, "x"]).unwrap();
    assert_eq!(Member::joined(&mut redis, "d").entries(), expected);
}
