use std::{net::UdpSocket, time::Duration};

use super::*;

#[test]
fn a_fleet_ban_holds_everywhere_until_any_host_lifts_it() {
    let (_redis, members) = fleet();
    let [a, b, c] = &members;
    for source in ["203.0.113.7", "2001:db8::7"] {
        assert_eq!(a.delivered(source, 53, 10), 1);
        members.iter().for_each(|member| member.wait_dropped(source));
    }
    assert!(!b.passes("2001:db8::8"), "the ban is of the /64");
    assert!(b.bed.json("stats")["reasons"]["banned"]["packets"].as_u64().unwrap() > 0);
    let ban = &b.bed.json("list")["bans"][0];
    assert_eq!([&ban["rule"], &ban["shared_by"]], ["shared", "a"]);
    assert!((3400..=3600).contains(&ban["ends_in"].as_u64().unwrap()), "{ban}");
    assert!(c.bed.ok("explain 203.0.113.7").contains("by rule shared on a (fleet)"));

    b.bed.ok("allow 203.0.113.7");
    assert!(b.passes("203.0.113.7"));
    c.bed.ok("unset 203.0.113.7 2001:db8::8 --fleet");
    for member in &members {
        member.wait_passed("203.0.113.7");
        member.wait_passed("2001:db8::7");
    }
    // Its bucket is still empty, so it earns the next ban at once.
    a.delivered("203.0.113.7", 53, 10);
    c.wait_dropped("203.0.113.7");
}

#[test]
fn the_fleet_gets_no_ban_from_a_dry_run_or_a_rule_that_does_not_share() {
    let (_redis, [a, mut b, c]) = fleet();
    b.daemon().stop();
    b.start("--dry-run");
    b.delivered("203.0.113.1", 53, 10);
    b.daemon().wait_for_log("203.0.113.1 would be banned");
    b.list();
    a.delivered("203.0.113.2", 54, 10);
    assert!(!a.passes("203.0.113.2"));
    a.delivered("203.0.113.3", 53, 10);
    c.wait_dropped("203.0.113.3");
    assert_eq!(c.list()["bans"].as_array().unwrap().len(), 1);
    assert!(c.passes("203.0.113.1") && c.passes("203.0.113.2"));
}

#[test]
fn a_fleet_ban_spares_a_hosts_own_connections() {
    let (_redis, [a, b, _]) = fleet();
    let peer = b.bed.wire.addresses(Family::V4).client;
    a.delivered(&peer.to_string(), 53, 10);
    b.wait_dropped(&peer.to_string());
    let far = b.bed.client.run(|| Ok(UdpSocket::bind((peer, 5353))?)).unwrap();
    let near = b.bed.server.run(|| Ok(UdpSocket::bind("0.0.0.0:0")?)).unwrap();
    near.connect((peer, 5353)).unwrap();
    near.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    near.send(b"request").unwrap();
    far.send_to(b"reply", near.local_addr().unwrap()).unwrap();
    assert_eq!(near.recv(&mut [0; 8]).unwrap(), 5);
}

#[test]
fn a_fleet_ban_made_during_an_outage_is_shared_afterwards() {
    let (mut redis, [a, b, _]) = fleet();
    redis.kill();
    a.wait_connected(false);
    a.delivered("203.0.113.7", 53, 10);
    assert!(!a.passes("203.0.113.7") && b.passes("203.0.113.7"));
    redis.start("").unwrap();
    b.wait_dropped("203.0.113.7");
}
