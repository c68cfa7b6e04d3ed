//! What a packet costs in the daemon's attached program, beside a baseline and any peers.

mod contender;
mod examples;
mod ledger;
mod race;
mod row;
mod rows;
mod seeded;

use anyhow::Result;

use self::race::{Cost, Outcome};
use self::row::Target;
use crate::options::Options;
use crate::report::{Chart, Report, met_or_missed};

const METHOD: &str = "Nanoseconds per packet on each CPU under BPF_PROG_TEST_RUN, less the \
    cost of the driver that rewrites the source: the median of interleaved rounds, and its range. \
    Frames have 64 bytes, except in the examples' rows. \
    Passed is ratelimit's share with the warm-ups, which spend the bursts. \
    Its and the baseline's verdicts are checked against their counters; a peer's are not.";

pub fn run(options: &Options) -> Result<Report> {
    let peers = || options.peers.iter().map(|peer| peer.name.as_str());
    let columns =
        ["Traffic", "Sources", "Limit", "Passed", "ratelimit", "Baseline", "Speed-up", "Target"];
    let mut report = Report::new(METHOD, columns.into_iter().chain(peers()));
    let series = ["ratelimit", "baseline"].into_iter().chain(peers());
    let mut chart = Chart::new("Nanoseconds per packet (less is better)", series);

    let rows = [examples::all(options.seed), seeded::all(options.seed), rows::all()].concat();
    for row in rows.iter().filter(|row| options.selects(&row.name())) {
        let Some(outcome) = report.add(&row.name(), race::run(row, options), cells)? else {
            continue;
        };
        if row.is_charted() {
            let costs = [outcome.ratelimit, outcome.baseline].into_iter().chain(outcome.peers);
            chart.add(&row.name(), costs.map(|cost| cost.nanos));
        }
    }
    report.chart = Some(chart);
    Ok(report)
}

fn cells(outcome: &Outcome) -> Vec<String> {
    let ours = outcome.ratelimit.nanos;
    let time = |Cost { nanos, min, max }: Cost| format!("{nanos:.1} ({min:.0}-{max:.0})");
    let added = outcome.without.map(|without| format!(", adds {:.1}", ours - without.nanos));
    let denials = outcome.denials_per_second.map(|rate| format!(", {rate:.0} denials/s"));
    let target = outcome.target.zip(outcome.met).map(|(target, met)| match target {
        Target::Speedup(times) => format!("{times}x: {}", met_or_missed(met)),
        Target::AddedNanos(most) => format!("adds {most}: {}", met_or_missed(met)),
    });
    let mut cells = vec![
        outcome.sources.to_string(),
        format!("{}/s", outcome.rate),
        format!("{:.2}%", outcome.passed_share * 100.0),
        time(outcome.ratelimit) + &added.or(denials).unwrap_or_default(),
        time(outcome.baseline),
        format!("{:.2}x", outcome.speedup),
        target.unwrap_or_default(),
    ];
    cells.extend(outcome.peers.iter().map(|&it| format!("{}, {:.2}x", time(it), it.nanos / ours)));
    cells
}
