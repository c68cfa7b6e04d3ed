//! What is measured, and the target of each row.

use std::time::Duration;

use ratelimit_lab::Family;
use serde::Serialize;

use super::ledger::Allowance;
use crate::fixtures::Policy;
use crate::rig::Aim::{AcksAtRandomHighPorts, HighPort, UdpAtRandomHighPorts};
use crate::rig::Senders::{self, Known, New};
use crate::rig::{PACKET_BYTES, Traffic};

/// A rate that every source exceeds by far.
const TIGHT: u64 = 10;
/// A rate that none of 1,000 sources can reach.
const LOOSE: u64 = 200_000;
const CROWD: u32 = 100_000;
/// The highest rate that ratelimit accepts.
const HIGHEST: u64 = 100_000_000;

#[derive(Clone)]
pub struct Row {
    title: String,
    pub traffic: Traffic,
    /// Each source's rate and burst, in the baseline and in effect in `policy`.
    pub rate: u64,
    pub policy: Policy,
    pub allowance: Allowance,
    /// The same policy without the feature whose cost the row shows.
    pub without: Option<Policy>,
    pub target: Option<Target>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// At least this many times as fast as the baseline.
    Speedup(f64),
    /// At most this many nanoseconds more than without the feature.
    AddedNanos(f64),
}

pub fn all() -> Vec<Row> {
    let mut rows = plain_limits();
    rows.extend(floods());
    rows.extend(large_policies());
    rows.extend([TIGHT, LOOSE].into_iter().flat_map(features).flat_map(Row::in_both_families));
    rows
}

fn plain_limits() -> Vec<Row> {
    let one = |rate| Row::new(&format!("1 source at {rate}/s"), Known(1), rate).faster(3.0);
    let many = [
        Row::new("1,000 sources", Known(1000), TIGHT).faster(3.0),
        Row::new("10,000 sources", Known(10_000), TIGHT).faster(4.0),
        Row::new("100,000 sources", Known(CROWD), TIGHT).faster(3.0),
        Row::new("1,000 sources all passing", Known(1000), LOOSE).faster(1.2),
    ];
    let single = [one(1000), one(TIGHT)].into_iter().flat_map(Row::in_both_families);
    single.flat_map(Row::on_one_and_two_cpus).chain(many).collect()
}

fn floods() -> Vec<Row> {
    let spoofed = Row::new("every source new", New, TIGHT).faster(4.0).in_both_families();
    let at_high_ports = [
        (AcksAtRandomHighPorts, Row::new("ACK flood from 1 source", Known(1), TIGHT)),
        (AcksAtRandomHighPorts, Row::new("ACK flood from random sources", New, TIGHT).faster(1.0)),
        (HighPort, Row::new("UDP at a server's high port, 1,000 sources", Known(1000), TIGHT)),
        (UdpAtRandomHighPorts, Row::new("UDP at random high ports, 1 source", Known(1), TIGHT)),
        (UdpAtRandomHighPorts, Row::new("UDP at random high ports, random sources", New, TIGHT)),
    ];
    let aimed =
        at_high_ports.map(|(aim, row)| Row { traffic: Traffic { aim, ..row.traffic }, ..row });
    let aimed = aimed.into_iter().flat_map(Row::in_both_families);
    spoofed.into_iter().flat_map(Row::on_one_and_two_cpus).chain(aimed).collect()
}

fn large_policies() -> Vec<Row> {
    let rules = |title, senders, rate| Row {
        policy: Policy::rules(255, rate),
        without: Some(Policy::rules(0, rate)),
        target: Some(Target::AddedNanos(5.0)),
        ..Row::new(title, senders, rate)
    };
    let in_family = |family| {
        let large = Row::new("256 rules + 1,000 overrides + 1M denied, 1 source", Known(1), 1000);
        let list = Row {
            policy: Policy::plain(TIGHT).denying(family, 1_000_000),
            without: Some(Policy::plain(TIGHT)),
            target: (family == Family::V4).then_some(Target::AddedNanos(80.0)),
            ..Row::new("1M denied against no list, random sources", New, TIGHT)
        };
        let rows = [
            Row { policy: Policy::large(family, 1000), ..large.faster(2.0) },
            list,
            rules("256 rules against 1, dropping", Known(1), 1000),
            rules("256 rules against 1, passing", Known(1000), LOOSE),
        ];
        rows.map(|row| row.in_family(family))
    };
    Family::BOTH.into_iter().flat_map(in_family).collect()
}

/// Each feature of a rule holding 1,000 sources to `rate`.
fn features(rate: u64) -> Vec<Row> {
    const SOURCES: u32 = 1000;
    let effect = if rate == LOOSE { "passing" } else { "dropping" };
    let row = |name: &str, settings: String| Row {
        policy: Policy::new(format!("[default]\n{settings}\n")),
        ..Row::new(&format!("feature {name}, {effect}"), Known(SOURCES), rate)
    };
    let (own, loose) = (format!("rate = \"{rate}/s\""), format!("rate = \"{LOOSE}/s\""));
    let window = |name| {
        let row = row(name, format!("{own}\nalgorithm = \"{name}\""));
        Row { allowance: row.allowance.in_windows(), ..row }
    };
    let at_most = |row: Row| Row { allowance: row.allowance.or_less(), ..row };
    let (bytes, total) = (rate * PACKET_BYTES, (rate * u64::from(SOURCES)).min(HIGHEST));
    vec![
        row("token-bucket", own.clone()),
        row("leaky-bucket", format!("{own}\nburst = {rate}\nalgorithm = \"leaky-bucket\"")),
        window("fixed-window"),
        window("sliding-window"),
        row("bandwidth", format!("bandwidth = \"{bytes}B/s\"\nbandwidth_burst = \"{bytes}B\"")),
        row("network", format!("{loose}\nnetwork = {{ ipv4 = 24, ipv6 = 48, {own} }}")),
        row("total", format!("{loose}\ntotal = {{ rate = \"{total}/s\" }}")),
        at_most(row(
            "ban",
            format!("{own}\nban = {{ after = 50, within = \"10s\", for = \"5m\" }}"),
        )),
        row("dry rule", format!("{own}\n[[rule]]\nname = \"trial\"\n{own}\ndry_run = true")),
    ]
}

impl Row {
    pub fn name(&self) -> String {
        let family = if self.traffic.family == Family::V4 { "IPv4" } else { "IPv6" };
        let cpus = if self.traffic.cpus == 1 { "1 CPU" } else { "2 CPUs" };
        format!("{}, {family}, {cpus}", self.title)
    }

    /// What the baseline lets through. It has no budget for new sources.
    pub fn baseline_allowance(&self) -> Allowance {
        match self.traffic.senders {
            Known(count) if self.rate != LOOSE => Allowance::buckets(count, self.rate),
            _ => Allowance::Everything,
        }
    }

    /// Enough packets to fill the caches, and to use up what buckets earned while others ran.
    pub fn warm_up(&self) -> u32 {
        (self.traffic.pool() * 25).max(300_000)
    }

    /// The programs come back to a source's record about once a second. Where that is much of
    /// their work, a sample that is shorter would hit or miss it.
    pub fn sample_length(&self, usual: Duration) -> Duration {
        if self.traffic.pool() >= CROWD { Duration::from_secs(1) } else { usual }
    }

    fn new(title: &str, senders: Senders, rate: u64) -> Self {
        let allowance = match senders {
            New => Allowance::NEW_SOURCES,
            Known(_) if rate == LOOSE => Allowance::Everything,
            Known(count) => Allowance::buckets(count, rate),
        };
        let (title, traffic, policy) =
            (title.to_owned(), Traffic::of(senders), Policy::plain(rate));
        Self { title, traffic, rate, policy, allowance, without: None, target: None }
    }

    fn faster(self, times: f64) -> Self {
        Self { target: Some(Target::Speedup(times)), ..self }
    }

    fn in_family(self, family: Family) -> Self {
        Self { traffic: Traffic { family, ..self.traffic }, ..self }
    }

    fn in_both_families(self) -> [Self; 2] {
        Family::BOTH.map(|family| self.clone().in_family(family))
    }

    fn on_one_and_two_cpus(self) -> [Self; 2] {
        [1, 2].map(|cpus| Self { traffic: Traffic { cpus, ..self.traffic }, ..self.clone() })
    }
}
