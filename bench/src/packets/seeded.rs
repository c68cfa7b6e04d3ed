//! Everyday traffic. Its source counts, rates and ports are drawn from a seed, so that no tuning
//! can fit one row.

use fastrand::Rng;

use super::{ledger::Allowance, row::Row};
use crate::{
    fixtures::Policy,
    rig::{Aim, Senders::Known, Traffic},
};

const CROWDS: [u32; 3] = [10_000, 30_000, 100_000];

pub fn all(seed: u64) -> Vec<Row> {
    let draw = &mut Draw(Rng::with_seed(seed));
    let mut rows = Vec::new();
    for crowd in CROWDS {
        rows.extend(everyday(draw, crowd));
    }
    rows.extend(over_a_limit(draw));
    rows.into_iter().flat_map(Row::in_both_families).collect()
}

/// Sources that send half of their limit, or as much as the program can take.
fn everyday(draw: &mut Draw, crowd: u32) -> Vec<Row> {
    let mut row = |name: &str, keys: &dyn Fn(u64) -> String| {
        let rate = draw.0.u64(10..=30) * 100;
        draw.row(&format!("everyday{name}"), crowd, rate, &keys(rate)).at_half_the_limit()
    };
    let all_limits = |rate| {
        let (bytes, network) = (rate * 1000, rate * 10);
        format!(
            "bandwidth = '{bytes}B/s'\nnetwork = {{ rate = {network} }}\ntotal = {{ rate = '100M/s' }}"
        )
    };
    vec![
        row("", &|_| String::new()).faster(2.0),
        row(" with bandwidth, network and total", &all_limits).faster(2.0),
        row(" in a fixed window", &|_| "algorithm = 'fixed-window'".into()).faster(1.5),
        row(" in a sliding window", &|_| "algorithm = 'sliding-window'".into()).faster(1.5),
        row(" with a burst of 125", &|_| "burst = 125".into()).faster(1.5),
    ]
}

fn over_a_limit(draw: &mut Draw) -> Vec<Row> {
    let (rate, total) = (draw.0.u64(5..=20), draw.0.u64(50..=200) * 1000);
    let held = draw.row("held by total", 30_000, 1000, &format!("total = {{ rate = {total} }}"));
    let held =
        Row { allowance: Allowance::buckets(1, total).in_windows(), ..held.at_half_the_limit() };
    // No source gets to this many drops in so short a time.
    let ban =
        format!("ban = {{ after = {}, within = '100ms', for = '5m' }}", draw.0.u64(20_000..40_000));
    let dry_rule = |rate| format!("[[rule]]\nname = 'trial'\nrate = {rate}\ndry_run = true");
    let untagged = draw.row("VLAN-tagged against untagged", 1000, rate, "");
    // The baseline does not look behind a tag.
    let tagged = Row {
        baseline_allowance: Allowance::Everything,
        traffic: Traffic { vlan: true, ..untagged.traffic },
        ..untagged.clone()
    };
    let rows = [
        held,
        draw.row("before a ban", 1000, rate, &ban),
        draw.row("dropping beside a dry rule", 1000, rate, &dry_rule(rate)),
        draw.row("everyday beside a dry rule", 10_000, 3000, &dry_rule(2000)).at_half_the_limit(),
        draw.row("over the limit", 100_000, 10, ""),
        Row { denials: 100, ..draw.row("dropping beside 100 denials a second", 10_000, rate, "") },
        Row {
            denials: 100,
            ..draw.row("everyday beside 100 denials a second", 30_000, 2000, "").at_half_the_limit()
        },
    ];
    rows.into_iter()
        .map(|row| row.faster(2.0))
        .chain([tagged.beside(untagged, Some(3.0))])
        .collect()
}

struct Draw(Rng);

impl Draw {
    /// Within a fifth of `about` sources, to any port below the ephemeral ones.
    fn row(&mut self, name: &str, about: u32, rate: u64, keys: &str) -> Row {
        let sources = self.0.u32(about / 5 * 4..=about / 5 * 6);
        let row = Row::new(&format!("{name}, about {about} sources"), Known(sources), rate);
        let traffic = Traffic { aim: Aim::Port(self.0.u16(1024..32768)), ..row.traffic };
        Row { traffic, ..row }.with(Policy::new(format!("[default]\nrate = {rate}\n{keys}\n")))
    }
}

impl Row {
    fn at_half_the_limit(self) -> Self {
        let pace = Some(self.traffic.pool() * self.rate as u32 / 2);
        Self { traffic: Traffic { pace, ..self.traffic }, ..self }.all_passing()
    }
}
