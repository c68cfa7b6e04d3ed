//! Forged sources neither switch limits off nor push clients out, in a table of the default size.

use ratelimit_dataplane::kernel::{Outcome, Reason};

use super::rig::{Forger, MILLISECOND, Rig, SECOND, machine, udp};

const LOGIN: u16 = 22;
const OTHER: u16 = 9;
const OFFENDERS: usize = 200;

fn login(keys: &str) -> String {
    format!("[[rule]]\nname = 'login'\nports = [{LOGIN}]\nrate = '1/min'\nburst = 3\n{keys}\n")
}

/// Its table has seen `earlier` sources, at a rate that is no flood.
fn used_rig(config: &str, earlier: u64) -> Rig {
    let mut rig = Rig::on(262_144, machine(2, 4 * MILLISECOND), config);
    assert_eq!(
        rig.forge(&mut Forger::new(OTHER, 1).in_network(11), earlier, SECOND / 40_000),
        earlier
    );
    rig
}

fn crowd(count: usize, port: u16) -> Vec<Vec<u8>> {
    let source = |host| format!("100.64.{}.{}", host / 256, host % 256);
    (0..count).map(|host| udp(&source(host)).ports(9, port).frame().unwrap()).collect()
}

/// Each of `crowd` sends 12 packets, 1.5 s apart, beside the flood. Returns how many passed.
fn knock(rig: &mut Rig, crowd: &[Vec<u8>], forger: &mut Forger, rate: u64) -> u64 {
    let round = |_| {
        let passed = rig.passes_of(crowd, 0);
        rig.forge(forger, rate * 3 / 2, SECOND / rate);
        passed
    };
    (0..12).map(round).sum()
}

fn bans(rig: &Rig) -> usize {
    rig.simulation.filter.bans().all().unwrap().len()
}

#[test]
fn a_flood_at_one_rule_evicts_no_offender_of_another() {
    let rule = login("ban = { after = 6, within = '1m', for = '1h' }");
    // The flood's sources either refill at once, or owe their token for as long as the offenders.
    for limit in ["rate = 50", "rate = '1/min'\nburst = 3"] {
        let mut rig = used_rig(&format!("{rule}[default]\n{limit}"), 200_000);
        let mut forger = Forger::new(OTHER, 1);
        rig.forge(&mut forger, 130_000, SECOND / 45_000);
        assert_eq!(
            knock(&mut rig, &crowd(OFFENDERS, LOGIN), &mut forger, 45_000),
            3 * OFFENDERS as u64
        );
        assert_eq!(bans(&rig), OFFENDERS, "{limit}");
    }
}

#[test]
fn a_flood_at_their_own_rule_stops_no_ban() {
    let rule = login("ban = { after = 6, within = '1m', for = '1h' }");
    let mut rig = used_rig(&format!("{rule}[default]\nrate = 50"), 200_000);
    let (all, mut forger) = (crowd(2 * OFFENDERS, LOGIN), Forger::new(LOGIN, 1));
    let (earlier, later) = all.split_at(OFFENDERS);
    assert_eq!(rig.passes_of(earlier, 0), OFFENDERS as u64);
    rig.forge(&mut forger, 300_000, SECOND / 150_000);
    let mut passed = [OFFENDERS as u64, 0];
    for _ in 0..5 {
        for (crowd, passed) in [earlier, later].into_iter().zip(&mut passed) {
            *passed += rig.passes_of(crowd.iter().flat_map(|frame| [frame; 4]), 0);
        }
        rig.forge(&mut forger, 225_000, SECOND / 150_000);
    }
    assert_eq!(passed, [3 * OFFENDERS as u64; 2]);
    assert_eq!(bans(&rig), 2 * OFFENDERS);
}

#[test]
fn a_spent_sliding_window_outlasts_any_number_of_other_sources() {
    let mut rig = used_rig(
        "[default]\nrate = '2/hour'\nbandwidth = '1MB/s'\nalgorithm = 'sliding-window'",
        0,
    );
    let spent = crowd(OFFENDERS, OTHER);
    assert_eq!(rig.passes_of(spent.iter().chain(&spent), 0), 2 * OFFENDERS as u64);
    assert_eq!(rig.forge(&mut Forger::new(OTHER, 1), 400_000, SECOND / 40_000), 400_000);
    assert_eq!(rig.passes_of(&spent, 0), 0);
}

#[test]
fn clients_lose_nothing_to_a_flood_that_sends_each_address_twice() {
    for clients_come_first in [false, true] {
        let (config, clients) = ("[default]\nrate = 50", crowd(500, OTHER));
        let mut rig = used_rig(config, if clients_come_first { 0 } else { 200_000 });
        assert_eq!(rig.passes_of(&clients, MILLISECOND), 500);
        let flood_starts = rig.now + 28 * SECOND;
        if clients_come_first {
            rig.forge(&mut Forger::new(OTHER, 1).in_network(11), 200_000, SECOND / 40_000);
        }
        rig.now = flood_starts;
        let mut forger = Forger::new(OTHER, 2);
        for _ in 0..2 {
            assert!(
                rig.forge(&mut forger, 600_000, SECOND / 300_000) < 600_000,
                "that was no flood"
            );
            assert_eq!(rig.passes_of(&clients, 0), 500);
        }
    }
}

#[test]
fn a_table_full_of_offenders_refuses_that_rules_new_sources_and_says_so() {
    let mut rig =
        Rig::on(1024, machine(2, 4 * MILLISECOND), &format!("{}[default]\nrate = 50", login("")));
    let admitted = rig.forge(&mut Forger::new(LOGIN, 4), 4 * 60_000, SECOND / 160_000) / 3;
    assert!((50_176..=51_200).contains(&admitted), "{admitted} records");
    assert_eq!(
        rig.forge(&mut Forger::new(LOGIN, 1), 60_000, SECOND / 40_000),
        0,
        "somebody was forgotten"
    );
    assert_eq!(rig.outcome(&udp("192.0.2.1").ports(9, LOGIN)), Outcome::Dropped(Reason::NewSource));
    assert_eq!(rig.simulation.filter.floods().rules_without_room(), ["login"]);
    assert_eq!(rig.passes_of(&crowd(5000, OTHER), MILLISECOND), 5000, "another rule is locked out");

    // Under a faster limit they are full again sooner.
    rig.reload(&format!("{}[default]\nrate = 50", login("").replace("1/min", "10/s")));
    rig.now += 2 * SECOND;
    assert_eq!(rig.passes_of(&crowd(5000, LOGIN), MILLISECOND), 5000);
}

#[test]
fn the_tables_counts_are_those_of_its_records() {
    let mut rig = Rig::on(1024, machine(2, MILLISECOND), "[default]\nrate = 50");
    for times in [1, 3, 2, 5] {
        rig.forge(
            &mut Forger::new(OTHER, times).in_network(10 + times as u8),
            100_000,
            SECOND / 100_000,
        );
    }
    let table = rig.simulation.filter.reader().table_use().unwrap();
    assert_eq!(table.sources, 1024);
    assert_eq!(table.sources + table.probation, rig.sources().count() as u64);
}

#[test]
fn slow_offenders_are_limited_beside_forged_sources_under_their_own_rule() {
    let mut rig = used_rig(&format!("{}[default]\nrate = 50", login("")), 200_000);
    let mut forger = Forger::new(LOGIN, 1);
    rig.forge(&mut forger, 130_000, SECOND / 45_000);
    // Each is evicted after its first packet, and gains that. A few are evicted again.
    let passed = knock(&mut rig, &crowd(OFFENDERS, LOGIN), &mut forger, 45_000);
    assert!(passed <= 4 * OFFENDERS as u64 + 10, "{passed}");
}

#[test]
fn a_client_on_probation_loses_nothing_in_a_flood() {
    let mut rig = Rig::on(1024, machine(2, 4 * MILLISECOND), "[default]\nrate = 50");
    rig.forge(&mut Forger::new(OTHER, 3).in_network(11), 3 * 1024, SECOND / 10_000);
    let clients = crowd(500, OTHER);
    assert_eq!(rig.passes_of(clients.iter().cycle().take(1500), MILLISECOND), 1500);
    assert_eq!(rig.simulation.filter.reader().table_use().unwrap().probation, 500);
    rig.forge(&mut Forger::new(OTHER, 1), 400_000, SECOND / 2_000_000);
    assert_eq!(rig.passes_of(&clients, 0), 500);
}

#[test]
fn new_sources_are_not_refused_while_idle_ones_can_be_forgotten() {
    let mut rig = used_rig(&format!("{}[default]\nrate = 50", login("")), 262_144);
    let passed = rig.forge(&mut Forger::new(LOGIN, 3), 3 * 80_000, SECOND / 60_000);
    assert_eq!(passed, 3 * 80_000);
}
