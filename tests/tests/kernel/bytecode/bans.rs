//! Bans, from their first strike to their end.

use ratelimit_dataplane::kernel::{Connection, Outcome, Reason};
use ratelimit_policy::model::Access;
use ratelimit_tests::{Packet, TcpFlags};

use super::rig::{GATEWAYS, MILLISECOND, OVER_RATE, Rig, SECOND, Sent, tcp, udp};

const BANNED: Outcome = Outcome::Dropped(Reason::Banned);
const SIP: &str = "
    [[rule]]
    name = 'closed'
    ports = [23]
    action = 'drop'

    [[rule]]
    name = 'sip'
    ports = [5060]
    rate = '2/hour'
    ban = { after = 5, within = '10s', for = '5m' }
";

fn sip(source: &str) -> Packet {
    udp(source).ports(1, 5060)
}

fn web(source: &str) -> Packet {
    tcp(source, TcpFlags::Syn).ports(1, 443)
}

#[test]
fn the_last_strike_bans_on_every_port_for_exactly_its_time() {
    let mut rig = Rig::new(SIP);
    for [source, same, other] in [
        ["203.0.113.7", "203.0.113.7", "203.0.113.8"],
        ["2001:db8::7", "2001:db8::8", "2001:db8:0:2::7"],
        ["fe80::7", "fe80::7", "fe80::8"],
    ] {
        assert_eq!(rig.passes(&sip(source), 2 + 4), 2);
        assert_eq!(rig.outcome(&web(same)), Outcome::Passed);
        assert_eq!(rig.outcome(&sip(source)), OVER_RATE);
        assert_eq!([same, other].map(|it| rig.outcome(&web(it))), [BANNED, Outcome::Passed]);
        // Knocking does not prolong it.
        assert!(rig.stream(&sip(source), 299, SECOND).is_empty());
        rig.now += SECOND - 1;
        assert_eq!(rig.outcome(&web(same)), BANNED);
        rig.now += 1;
        assert_eq!(rig.outcome(&web(same)), Outcome::Passed);
        // Nor do its old strikes count towards the next.
        rig.passes(&sip(source), 4);
        assert_eq!(rig.outcome(&web(same)), Outcome::Passed);
    }
}

#[test]
fn strikes_that_are_spread_out_ban_nobody() {
    let (mut rig, source) = (Rig::new(SIP), "203.0.113.7");
    rig.stream(&sip(source), 100, 10 * SECOND / 4 + 1);
    assert_eq!(rig.simulation.filter.bans().all().unwrap(), []);
}

#[test]
fn only_drops_by_the_sources_own_limit_are_strikes() {
    let mut rig = Rig::new("");
    for shared in ["network", "total"] {
        rig.reload(&format!("{}{shared} = {{ rate = '1/hour' }}", SIP.replace("2/hour", "9/hour")));
        assert_eq!(rig.passes(&sip("203.0.113.7"), 50), 1);
        assert_eq!(rig.passes(&udp("203.0.113.7").ports(1, 23), 50), 0);
        assert_eq!(rig.outcome(&web("203.0.113.7")), Outcome::Passed, "{shared}");
    }
    rig.reload(&SIP.replace("rate = '2/hour'", "bandwidth = '100B/s'\nbandwidth_burst = 100"));
    assert_eq!(rig.passes(&sip("203.0.113.7").size(100), 6), 1);
    assert_eq!(rig.outcome(&web("203.0.113.7")), BANNED);
}

#[test]
fn a_gateway_is_never_banned_even_with_its_network() {
    let mut rig = Rig::new(&format!("{SIP}per = {{ ipv4 = 24, ipv6 = 64 }}"));
    for (gateway, neighbour) in GATEWAYS.into_iter().zip(["203.0.113.7", "2001:db8:0:1::7"]) {
        assert_eq!(rig.passes(&sip(gateway), 50), 2);
        assert_eq!([gateway, neighbour].map(|it| rig.outcome(&web(it))), [Outcome::Passed; 2]);
        rig.passes(&sip(neighbour), 50);
        assert_eq!([neighbour, gateway].map(|it| rig.outcome(&web(it))), [BANNED, Outcome::Passed]);
    }
}

#[test]
fn allow_and_the_hosts_own_connections_win_over_a_ban() {
    let (mut rig, source) = (Rig::new(SIP), "203.0.113.7");
    let reply = tcp(source, TcpFlags::Ack).ports(443, 40_000);
    rig.passes(&sip(source), 50);
    assert_eq!(rig.outcome(&reply), BANNED);
    rig.connection = Connection::OWN;
    assert_eq!([&reply, &web(source)].map(|it| rig.outcome(it)), [Outcome::Passed, BANNED]);

    rig.add_entry(Access::Allow, source, SECOND);
    assert_eq!(rig.passes(&sip(source), 50), 50);
    rig.now += SECOND;
    assert_eq!(rig.outcome(&web(source)), BANNED);
}

#[test]
fn a_ban_from_a_dry_run_is_never_enforced() {
    let (mut rig, source) = (Rig::new(&format!("dry_run = true\n{SIP}")), "203.0.113.7");
    assert_eq!(rig.passes(&sip(source), 50), 50);
    assert_eq!(rig.outcome(&web(source)), Outcome::WouldDrop(Reason::Banned));
    rig.reload(SIP);
    assert_eq!(rig.outcome(&web(source)), Outcome::Passed);
}

/// The configuration limits the prefix lengths that ban at once, but bans outlive it.
#[test]
fn a_ban_outlasts_reloads_that_ban_by_other_prefixes() {
    let mut rig = Rig::new(SIP);
    rig.passes(&sip("198.51.100.7"), 50);
    for prefix in 16..31 {
        rig.reload(&format!("{SIP}per = {{ ipv4 = {prefix} }}"));
        rig.passes(&sip(&format!("10.{prefix}.0.1")), 50);
        assert_eq!(rig.outcome(&web(&format!("10.{prefix}.0.2"))), BANNED, "/{prefix}");
        assert_eq!(rig.outcome(&web("198.51.100.7")), BANNED, "after /{prefix}");
    }
}

#[test]
fn a_ban_that_has_ended_stays_over_when_the_ticks_wrap() {
    let (mut rig, source) = (Rig::new(SIP), "203.0.113.7");
    for bits in [16, 32] {
        rig.passes(&sip(source), 50);
        assert_eq!(rig.outcome(&web(source)), BANNED);
        rig.now += (MILLISECOND << bits).next_multiple_of(MILLISECOND << 19);
        assert_eq!(rig.outcome(&web(source)), Outcome::Passed, "after 2^{bits} ticks");
    }
}

#[test]
fn drops_in_the_cache_count_towards_a_ban() {
    let config = SIP.replace("after = 5,", "after = 3200,");
    // On one CPU to the packet, and otherwise up to a thirty-second late for each further one.
    for (cpus, latest) in [(1, 3200), (4, 3500)] {
        let (mut rig, frame) = (Rig::new(&config), sip("203.0.113.7").frame().unwrap());
        let start = rig.now;
        let sent = Vec::from_iter((0..4000).map(|nth| Sent {
            frame: &frame,
            at: start + nth * MILLISECOND,
            cpu: nth as u32 % cpus,
        }));
        let drops = rig.judge_all(&sent).into_iter().filter(|it| *it == OVER_RATE).count();
        assert!((3200..=latest).contains(&drops), "banned after {drops} on {cpus} CPUs");
    }
}

#[test]
fn a_ban_ends_leases_and_cached_passes_on_other_cpus_at_once() {
    for per in [32, 16] {
        let mut rig = Rig::new(&format!(
            "{SIP}per = {{ ipv4 = {per} }}\n[[rule]]\nname = 'web'\nports = [443]\nrate = '100k/s'"
        ));
        let elsewhere = [web("198.51.100.7"), udp("198.51.100.7")];
        assert_eq!(elsewhere.each_ref().map(|it| rig.passes(it, 10)), [10; 2]);
        rig.cpu = 1;
        rig.passes(&sip("198.51.100.7"), 7);
        rig.cpu = 0;
        assert_eq!(elsewhere.map(|it| rig.outcome(&it)), [BANNED; 2]);
    }
}

#[test]
fn a_source_that_keeps_changing_its_address_is_banned_all_the_same() {
    let mut rig = Rig::new(&SIP.replace("after = 5,", "after = 3200,"));
    // Each address of a /64 now has a cache entry of its own.
    rig.add_entry(Access::Deny, "2001:db8:ffff::1", 3600 * SECOND);
    for (network, packets) in [2, 3, 6, 19, 50, 200].into_iter().enumerate() {
        let frame = |host| sip(&format!("2001:db8:1:{network}::{host:x}")).frame().unwrap();
        let frames = Vec::from_iter((0..8000 / packets).map(frame));
        let at = rig.now;
        let sent =
            frames.iter().flat_map(|frame| (0..packets).map(move |_| Sent { frame, at, cpu: 0 }));
        let outcomes = rig.judge_all(&Vec::from_iter(sent));
        let drops = outcomes.into_iter().filter(|it| *it == OVER_RATE).count();
        assert!((3200..=3200 * 10 / 6).contains(&drops), "{drops} drops, {packets} from each");
    }
}

#[test]
fn changes_of_policy_erase_no_strikes() {
    let (mut rig, source) = (Rig::new(&SIP.replace("after = 5,", "after = 3200,")), "203.0.113.7");
    for neighbour in 0..64 {
        assert_eq!(rig.outcome(&web(source)), Outcome::Passed);
        rig.passes(&sip(source), 50);
        rig.add_entry(Access::Deny, &format!("203.0.113.{}", 100 + neighbour), SECOND);
    }
    rig.passes(&sip(source), 2);
    assert_eq!(rig.outcome(&web(source)), BANNED);
}
