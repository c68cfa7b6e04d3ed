//! What holds while every CPU forges sources.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use aya::maps::MapData;
use ratelimit_tests::Family::{V4, V6};
use ratelimit_tests::{Family, Program, Testbed, WireOptions, eventually};

use super::cast::{Cast, POLICY};
use super::storm::{Storm, fill_table};
use super::{RuleCounts, admission_bound, flooded_rules};

const LONG: Duration = Duration::from_secs(30);
/// Enough to turn the default table over twice, and for each of the cast to send.
const SHORT: Duration = Duration::from_secs(10);

#[test]
#[ignore = "long"]
fn ipv4_with_the_daemon_dead() {
    Trial::new(&[V4], 1).with_the_daemon_dead();
}

#[test]
#[ignore = "long"]
fn ipv6_with_the_daemon_dead() {
    Trial::new(&[V6], 1).with_the_daemon_dead();
}

#[test]
#[ignore = "long"]
fn ipv4_twice_from_each_address_with_the_daemon_dead() {
    Trial::new(&[V4], 2).with_the_daemon_dead();
}

#[test]
#[ignore = "long"]
fn ipv6_twice_from_each_address_with_the_daemon_dead() {
    Trial::new(&[V6], 2).with_the_daemon_dead();
}

#[test]
#[ignore = "long"]
fn the_smallest_table() {
    let trial = Trial::new(&[V6], 2);
    Trial { max_sources: 1024, crowd: 100, length: SHORT, ..trial }.with_the_daemon_dead();
}

#[test]
#[ignore = "long"]
fn a_table_that_is_already_full() {
    Trial { earlier_sources: 270_000, length: SHORT, ..Trial::new(&[V4], 2) }
        .with_the_daemon_dead();
}

/// The burst of each rule's budget lasts for seconds, in which nobody is refused.
#[test]
#[ignore = "long"]
fn a_flood_just_over_the_budget() {
    let storm = Storm { families: &[V4], times: 1, rate: Some(*super::BUDGET as u32 * 12 / 5) };
    Trial { storm, length: SHORT, ..Trial::new(&[V4], 1) }.with_the_daemon_dead();
}

#[test]
#[ignore = "long"]
fn the_daemon_reports_a_flood_once_and_does_not_grow() {
    let bed = Testbed::alone(WireOptions::default());
    let mut daemon = super::start(&bed, POLICY);
    let cast = Cast { bed: &bed, family: V4, crowd: 1000 };
    cast.assemble();
    assert!(flooded_rules(&bed).is_empty());
    let status = format!("/proc/{}/status", daemon.0.id());
    let heap_before = proc_number(&status, "RssAnon:");

    Storm::at_full_speed(&Family::BOTH, 1).during(&bed, || {
        cast.perform(SHORT);
        assert_eq!(flooded_rules(&bed), ["hourly", "default"]);
        assert!(bed.ok("status").contains("rule default has been over its budget of new sources"));
    });
    eventually("the flood to end", || flooded_rules(&bed).is_empty());
    for rule in ["hourly", "default"] {
        daemon.wait_for_log(&format!("in rule {rule} has ended"));
        assert_eq!(daemon.log().matches(&format!("has started in rule {rule}")).count(), 1);
    }
    assert_eq!(daemon.log().matches("flood of new sources").count(), 4);
    let grown = proc_number(&status, "RssAnon:").saturating_sub(heap_before);
    assert!(grown < 1024, "the daemon grew by {grown} KiB");
}

struct Trial {
    storm: Storm,
    length: Duration,
    max_sources: u32,
    earlier_sources: u32,
    crowd: u32,
}

impl Trial {
    fn new(family: &'static [Family], times: u32) -> Self {
        let storm = Storm::at_full_speed(family, times);
        Self { storm, length: LONG, max_sources: 262_144, earlier_sources: 0, crowd: 1000 }
    }

    fn with_the_daemon_dead(self) {
        let bed = Testbed::alone(WireOptions::default());
        let mut daemon =
            super::start(&bed, &format!("max_sources = {}\n{POLICY}", self.max_sources));
        fill_table(&bed, self.earlier_sources);
        let cast = Cast { bed: &bed, family: self.storm.families[0], crowd: self.crowd };
        cast.assemble();
        let counts = || ["hourly", "default"].map(|rule| RuleCounts::read(&bed, rule));
        let before = counts();
        daemon.kill();

        let memory = map_memory(&bed);
        let (sent, real) = self.storm.during(&bed, || cast.perform(self.length));
        assert_eq!(map_memory(&bed), memory);

        let _successor = bed.start("");
        let [hourly, default] = counts();
        let bound = admission_bound(sent.elapsed);
        // Under 1/hour each packet that passes is another source.
        let sources = hourly.passed - before[0].passed;
        let packets = default.passed - before[1].passed - real;
        println!("{sources} sources and {packets} packets got in; the bound is {bound} sources");
        assert!(sources <= bound && packets <= bound * u64::from(self.storm.times));
        let refused = hourly.refused_as_new.min(default.refused_as_new);
        assert!(refused > 0, "that was no flood: {sent:?}");
    }
}

/// The bytes that the kernel charges for the attached program's maps.
fn map_memory(bed: &Testbed) -> u64 {
    let program = Program::attached(&bed.server, "eth0").unwrap().unwrap();
    let of_map = |id| {
        let map = MapData::from_id(id).unwrap();
        proc_number(&format!("/proc/self/fdinfo/{}", map.fd().as_fd().as_raw_fd()), "memlock:")
    };
    program.info().unwrap().map_ids().unwrap().unwrap().into_iter().map(of_map).sum()
}

fn proc_number(file: &str, label: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap();
    text.split_whitespace().skip_while(|word| *word != label).nth(1).unwrap().parse().unwrap()
}
