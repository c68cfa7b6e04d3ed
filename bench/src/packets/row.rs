//! One measurement, and its target.

use std::time::Duration;

use ratelimit_lab::Family;
use serde::Serialize;

use super::ledger::Allowance;
use crate::{
    fixtures::Policy,
    rig::{
        Aim,
        Senders::{self, Known, New},
        Traffic,
    },
};

#[derive(Clone)]
pub struct Row {
    pub title: String,
    pub traffic: Traffic,
    /// Each source's rate and burst, in the baseline and in effect in `policy`.
    pub rate: u64,
    pub policy: Policy,
    pub allowance: Allowance,
    /// The same without the feature whose cost the row shows.
    pub without: Option<Box<Row>>,
    pub target: Option<Target>,
    /// How many `deny` commands a second run meanwhile.
    pub denials: u32,
    /// What the baseline lets through. It has no rules, and no budget for new sources.
    pub baseline_allowance: Allowance,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// At least this many times as fast as the fastest peer, or without any as the baseline.
    Speedup(f64),
    /// At most this many nanoseconds more than without the feature.
    AddedNanos(f64),
}

impl Row {
    pub fn name(&self) -> String {
        let family = if self.traffic.family == Family::V4 { "IPv4" } else { "IPv6" };
        let cpus = if self.traffic.cpus == 1 { "1 CPU" } else { "2 CPUs" };
        format!("{}, {family}, {cpus}", self.title)
    }

    /// The chart has room for the examples, in one family.
    pub fn is_charted(&self) -> bool {
        matches!(self.traffic.aim, Aim::Clients { .. }) && self.traffic.family == Family::V4
    }

    /// The packets that each source sends before the rounds. The lightest of an example's clients
    /// send so few in the rounds that they would otherwise be timed only as newcomers.
    pub fn introductions(&self) -> u32 {
        if matches!(self.traffic.aim, Aim::Clients { .. }) { 4 } else { 1 }
    }

    /// Enough packets to fill the caches, and to use up what buckets earned while others ran.
    pub fn warm_up(&self) -> u32 {
        let packets = (self.traffic.pool() * 25).max(300_000);
        self.traffic.pace.map_or(packets, |pace| packets.min(pace / 10))
    }

    /// The programs come back to a source's record about once a second. Where that is much of
    /// their work, a short sample would hit or miss it.
    pub fn sample_length(&self, usual: Duration) -> Duration {
        if self.traffic.pool() >= 50_000 { usual * 4 } else { usual }
    }

    pub fn new(title: &str, senders: Senders, rate: u64) -> Self {
        let allowance = match senders {
            New => Allowance::NEW_SOURCES,
            Known(count) => Allowance::buckets(count, rate),
        };
        let baseline_allowance = if senders == New { Allowance::Everything } else { allowance };
        let (title, traffic, policy) =
            (title.to_owned(), Traffic::of(senders), Policy::plain(rate));
        Self {
            title,
            traffic,
            rate,
            policy,
            allowance,
            without: None,
            target: None,
            denials: 0,
            baseline_allowance,
        }
    }

    /// For sources that stay within their limit.
    pub fn all_passing(self) -> Self {
        Self { allowance: Allowance::Everything, baseline_allowance: Allowance::Everything, ..self }
    }

    pub fn with(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Shows what the row costs beyond `without`.
    pub fn beside(self, without: Self, most_nanos: Option<f64>) -> Self {
        Self {
            without: Some(Box::new(without)),
            target: most_nanos.map(Target::AddedNanos),
            ..self
        }
    }

    pub fn faster(self, times: f64) -> Self {
        Self { target: Some(Target::Speedup(times)), ..self }
    }

    pub fn in_family(self, family: Family) -> Self {
        let without = self.without.map(|row| Box::new(row.in_family(family)));
        Self { traffic: Traffic { family, ..self.traffic }, without, ..self }
    }

    pub fn in_both_families(self) -> [Self; 2] {
        Family::BOTH.map(|family| self.clone().in_family(family))
    }

    pub fn on_one_and_two_cpus(self) -> [Self; 2] {
        [1, 2].map(|cpus| Self { traffic: Traffic { cpus, ..self.traffic }, ..self.clone() })
    }
}
