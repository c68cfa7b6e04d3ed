use std::net::{Shutdown, TcpListener};

use socket2::SockRef;

use super::*;

#[test]
fn a_partitioned_host_enforces_what_it_has_and_catches_up_with_the_fleet() {
    let (_redis, [a, b, c]) = fleet();
    a.bed.ok("deny 203.0.113.1 203.0.113.2 --fleet");
    c.wait_dropped("203.0.113.1");
    c.partition(true);
    c.wait_connected(false);
    a.bed.ok("unset 203.0.113.1 --fleet");
    a.bed.ok("deny 203.0.113.2 --for 1ms --fleet");
    b.bed.ok("deny 203.0.113.3 --fleet");
    c.bed.run("deny 203.0.113.4 --fleet").assert_fails(1, &["nothing was changed", "server"]);
    let sources = ["203.0.113.1", "203.0.113.2", "203.0.113.3", "203.0.113.4"];
    assert_eq!(sources.map(|source| c.passes(source)), [false, false, true, true]);
    c.partition(false);
    c.wait_dropped("203.0.113.3");
    assert_eq!(sources.map(|source| c.passes(source)), [true, true, false, true]);
}

#[test]
fn a_frozen_fleet_server_holds_up_only_fleet_commands() {
    let (mut redis, [a, mut b, _]) = fleet();
    redis.signal(Signal::SIGSTOP).unwrap();
    a.bed.ok("deny 203.0.113.1");
    assert!(!a.passes("203.0.113.1"));
    a.bed.run("stats --fleet").assert_fails(1, &["did not answer"]);
    b.daemon().stop();
    redis.signal(Signal::SIGCONT).unwrap();
    a.wait_connected(true);
}

#[test]
fn a_fleet_command_does_not_fail_with_an_attempt_to_connect_that_began_before_it() {
    let mut redis = Redis::new().unwrap();
    let mut member = Member::new(&mut redis, "a");
    let mute = redis.host.run(|| Ok(TcpListener::bind((member.server, 6379))?)).unwrap();
    member.start("");
    let _doomed_attempt = mute.accept().unwrap();
    // Closing would not do while another test's fork holds the socket too.
    SockRef::from(&mute).shutdown(Shutdown::Read).unwrap();
    redis.start("").unwrap();

    member.bed.ok("deny 203.0.113.1 --fleet");
    assert!(!member.passes("203.0.113.1"));
}

#[test]
fn fleet_entries_outlast_a_restart_while_the_server_is_down() {
    let (mut redis, [a, mut b, _]) = fleet();
    a.bed.ok("deny 203.0.113.1 --for 1h --fleet");
    a.bed.ok("set --rate 1/hour --burst 3 --fleet");
    a.delivered("203.0.113.2", 53, 10);
    b.wait_dropped("203.0.113.2");
    redis.kill();
    b.daemon().stop();
    b.start("");
    let sources = ["203.0.113.1", "203.0.113.2", "203.0.113.3"];
    assert_eq!(sources.map(|source| b.delivered(source, 9, 10)), [0, 0, 3]);
    assert!(b.bed.json("list")["entries"][0]["ends_in"].as_u64().unwrap() <= 3600);
    b.bed.run("status --fleet").assert_fails(1, &["fleet's server", "refused"]);
    assert!(b.bed.ok("status").contains("its last entries are in force"));
}

#[test]
fn a_fleet_server_that_comes_back_with_its_data_is_followed_again() {
    let (mut redis, mut members) = fleet();
    members[0].bed.ok("deny 203.0.113.1 --fleet");
    members[1..].iter_mut().for_each(|member| member.daemon().stop());
    redis.ask(&["SAVE"]).unwrap();
    redis.kill();
    redis.start("").unwrap();
    let d = Member::joined(&mut redis, "d");
    assert_eq!(d.entries(), ["203.0.113.1"]);
    d.bed.ok("unset 203.0.113.1 --fleet");
    members[1..].iter_mut().for_each(|member| member.start(""));
    members.iter().for_each(|member| member.wait_passed("203.0.113.1"));
}

#[test]
fn a_fleet_server_that_comes_back_empty_or_older_gets_its_data_from_the_hosts() {
    for has_snapshot in [false, true] {
        let (mut redis, [a, b, mut c]) = fleet();
        a.bed.ok("deny 203.0.113.1 203.0.113.2 --fleet");
        c.list();
        c.daemon().stop();
        if has_snapshot {
            redis.ask(&["SAVE"]).unwrap();
        }
        a.bed.ok("unset 203.0.113.1 --fleet");
        a.bed.ok("deny 203.0.113.3 --for 1h --fleet");
        b.list();
        redis.kill();

        // The host with the oldest entries is back first, and writes on top of them.
        [&a, &b].iter().for_each(|member| member.partition(true));
        redis.start("").unwrap();
        c.start("");
        c.bed.ok("deny 203.0.113.4 --fleet");
        assert!(!c.passes("203.0.113.1") && !a.passes("203.0.113.3"));
        [&a, &b].iter().for_each(|member| member.partition(false));
        c.wait_passed("203.0.113.1");

        let d = Member::joined(&mut redis, "d");
        for member in [&a, &b, &c, &d] {
            assert_eq!(member.entries(), ["203.0.113.2", "203.0.113.3", "203.0.113.4"]);
        }
        assert!((3400..=3600).contains(&d.list()["entries"][1]["ends_in"].as_u64().unwrap()));
    }
}

#[test]
fn fleet_keys_that_the_server_evicts_are_restored() {
    let (mut redis, [a, ..]) = fleet();
    a.bed.ok("deny 203.0.113.1 --fleet");
    for key in ["ratelimit:records", "ratelimit:log"] {
        redis.ask(&["DEL", key]).unwrap();
        a.list();
        assert_eq!(Member::joined(&mut redis, "d").entries(), ["203.0.113.1"]);
    }
}

#[test]
fn a_host_that_missed_a_forgotten_removal_does_not_bring_the_entry_back_to_the_fleet() {
    let (redis, [a, _, mut c]) = fleet();
    a.bed.ok("deny 203.0.113.1 203.0.113.2 --fleet");
    c.list();
    c.daemon().stop();
    a.bed.ok("unset 203.0.113.1 --fleet");
    // Leaves the server as it is when the removal's time is up.
    let script = "redis.call('ZREM', 'ratelimit:log', ARGV[1])
        redis.call('HDEL', 'ratelimit:records', ARGV[1])
        redis.call('HSET', 'ratelimit:records', '#horizon', redis.call('TIME')[1] + 1 .. '000')";
    redis.ask(&["EVAL", script, "0", "deny 203.0.113.1"]).unwrap();
    c.start("");
    assert_eq!([c.entries(), a.entries()], [["203.0.113.2"]; 2]);
}

#[test]
fn the_fleet_server_forgets_what_has_ended() {
    let (redis, [a, ..]) = fleet();
    a.bed.ok("deny 203.0.113.1 --for 200ms --fleet");
    eventually("an empty log", || redis.ask(&["ZCARD", "ratelimit:log"]).unwrap().trim() == "0");
    // A host's end is later than the server's by the time that the answer took.
    a.wait_passed("203.0.113.1");
}

#[test]
fn a_malformed_fleet_entry_is_skipped_and_logged() {
    let (mut redis, [a, ..]) = fleet();
    a.bed.ok("deny 203.0.113.1 --fleet");
    for (key, value) in [("deny 203.0.113.2", "\x1b[2Jnonsense"), ("deny all", r#"1 0 0 "entry""#)]
    {
        redis.ask(&["HSET", "ratelimit:records", key, value]).unwrap();
        redis.ask(&["ZADD", "ratelimit:log", "1", key]).unwrap();
    }
    let mut d = Member::joined(&mut redis, "d");
    assert_eq!(d.entries(), ["203.0.113.1"]);
    d.daemon().wait_for_log(r#"malformed entry "deny 203.0.113.2""#);
    d.daemon().wait_for_log(r#"malformed entry "deny all""#);
    a.bed.ok("deny 203.0.113.2 --fleet");
    d.wait_dropped("203.0.113.2");
}

#[test]
fn fleet_times_hold_when_the_hosts_clocks_differ() {
    let mut redis = server("");
    // The dynamic linker expands `$LIB`. The monotonic clock stays the kernel's, as the filter's.
    let [ahead, behind] = ["+400d", "-400d"].map(|offset| {
        let mut member = Member::new(&mut redis, offset);
        member.start_with(|command| {
            command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1");
            command.env("FAKETIME", offset).env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        });
        member
    });
    ahead.bed.ok("deny 203.0.113.1 203.0.113.2 --for 1h --fleet");
    behind.bed.ok("unset 203.0.113.1 --fleet");
    behind.bed.ok("deny 203.0.113.3 --for 1h --fleet");
    let mut members = [ahead, behind, Member::joined(&mut redis, "on time")];
    for member in &members {
        assert_eq!(member.entries(), ["203.0.113.2", "203.0.113.3"]);
        for entry in member.list()["entries"].as_array().unwrap() {
            assert!((3400..=3600).contains(&entry["ends_in"].as_u64().unwrap()), "{entry}");
        }
    }
    let [ahead, behind, on_time] = members.each_mut().map(|it| it.daemon().log()[..4].to_owned());
    assert!(behind < on_time && on_time < ahead, "the logs' years must differ");
}
