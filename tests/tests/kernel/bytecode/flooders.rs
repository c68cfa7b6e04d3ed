//! A crowd of flooders, most of whose packets the verdict cache drops.

use ratelimit_dataplane::kernel::Outcome;
use ratelimit_tests::{Packet, TcpFlags};

use super::rig::{MILLISECOND, Rig, SECOND, tcp, udp};

const SOURCES: usize = 60;
const BURST: u64 = 10;

/// With a rule, TCP has another cache entry than UDP, as it would on another CPU.
fn rig(rate: u64) -> Rig {
    let rule = "[[rule]]\nname = 'login'\nports = [22]\nrate = '1/hour'\n\
                ban = { after = 1, within = '1s', for = '1h' }";
    Rig::new(&format!("default = {{ rate = '{rate}/s', burst = {BURST} }}\n{rule}"))
}

fn crowd(packet: impl Fn(&str) -> Packet) -> Vec<Vec<u8>> {
    (0..SOURCES).map(|host| packet(&format!("198.51.100.{host}")).frame().unwrap()).collect()
}

/// Each source sends `count` packets, `gap` apart. Returns the times of each one's delivered ones.
fn send(rig: &mut Rig, crowd: &[Vec<u8>], count: u64, gap: u64) -> Vec<Vec<u64>> {
    let mut delivered = vec![Vec::new(); SOURCES];
    for _ in 0..count {
        for (frame, times) in crowd.iter().zip(&mut delivered) {
            if rig.judge(frame) == Outcome::Passed {
                times.push(rig.now);
            }
        }
        rig.now += gap;
    }
    delivered
}

fn assert_within_limit(times: &[u64], rate: u64) {
    for (first, from) in times.iter().enumerate() {
        for (count, to) in (1..).zip(&times[first..]) {
            assert!(count <= BURST + rate * (to - from) / SECOND, "{count} in {} ns", to - from);
        }
    }
}

#[test]
fn each_flooder_gets_its_rate_and_no_more_and_is_reported_exactly() {
    for (rate, count, gap) in
        [(10, 250, 11 * MILLISECOND), (7, 200, 17_000_000), (90, 300, 1_700_000)]
    {
        let mut rig = rig(rate);
        let delivered = send(&mut rig, &crowd(udp), count, gap);
        let due = BURST + rate * (count - 1) * gap / SECOND;
        for times in &delivered {
            assert_within_limit(times, rate);
            assert!(times.len() as u64 + 1 >= due, "{} of {due} at {rate}/s", times.len());
        }
        let mut rows: Vec<_> = rig.sources().collect();
        rows.sort_by_key(|row| row.source);
        let reported: Vec<_> = rows.iter().map(|row| (row.passed, row.dropped)).collect();
        let passed = delivered.iter().map(|times| times.len() as u64);
        assert_eq!(reported, Vec::from_iter(passed.map(|passed| (passed, count - passed))));
    }
}

#[test]
fn a_flooder_that_pauses_has_earned_what_any_source_would() {
    for (pause, earned) in [(300 * MILLISECOND, 3), (SECOND, BURST), (60 * SECOND, BURST)] {
        let (mut rig, crowd) = (rig(10), crowd(udp));
        let before = send(&mut rig, &crowd, 45, 10 * MILLISECOND);
        rig.now += pause;
        for (before, after) in before.into_iter().zip(send(&mut rig, &crowd, 2 * BURST, 0)) {
            assert_eq!(after.len() as u64, earned, "after {pause} ns");
            assert_within_limit(&[before, after].concat(), 10);
        }
    }
}

#[test]
fn a_flooder_that_moves_gains_and_loses_nothing() {
    let (here, there) = (crowd(udp), crowd(|source| tcp(source, TcpFlags::Ack)));
    for away in [20, 150] {
        let (mut rig, gap) = (rig(10), 10 * MILLISECOND);
        let spells = [(&here, 45), (&there, away), (&here, 100)];
        let spells = spells.map(|(crowd, count)| send(&mut rig, crowd, count, gap));
        let due = BURST + (45 + away + 99) / 10;
        let lost = (0..SOURCES).map(|source| {
            let times: Vec<_> = spells.iter().flat_map(|spell| spell[source].clone()).collect();
            assert_within_limit(&times, 10);
            due - times.len() as u64
        });
        assert!(lost.max().unwrap() <= 1);
    }
}

#[test]
fn a_ban_by_another_rule_applies_at_once() {
    let (mut rig, flood) = (rig(10), crowd(udp));
    send(&mut rig, &flood, 45, 10 * MILLISECOND);
    send(&mut rig, &crowd(|source| udp(source).ports(40_000, 22)), 2, 0);
    assert_eq!(send(&mut rig, &flood, 50, 10 * MILLISECOND).concat(), [0; 0]);
}
