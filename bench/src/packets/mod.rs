//! What a packet costs in the daemon's attached program, beside a baseline and any peers.

mod contender;
mod ledger;
mod race;
mod rows;

use anyhow::Result;

use self::race::{Cost, Outcome};
use self::rows::Target;
use crate::options::Options;
use crate::report::{Chart, Report, met_or_missed};

const METHOD: &str = "Nanoseconds per 64-byte packet on each CPU under BPF_PROG_TEST_RUN, less the \
    cost of the driver that rewrites the source: the median of interleaved rounds, and its range. \
    Limits are 10/s with a burst of 10 unless stated, and feature rows have 1,000 sources. \
    Passed is ratelimit's share with the warm-ups, which spend the bursts. \
    Its and the baseline's verdicts are checked against their counters; a peer's are not.";

pub fn run(options: &Options) -> Result<Report> {
    let peers = || options.peers.iter().map(|peer| peer.name.as_str());
    let columns = ["Traffic", "Passed", "ratelimit", "Baseline", "Speed-up", "Target"];
    let mut report = Report::new(METHOD, columns.into_iter().chain(peers()));
    let series = ["ratelimit", "baseline"].into_iter().chain(peers());
    let mut chart = Chart::new("Nanoseconds per packet (less is better)", series);

    for row in rows::all().iter().filter(|row| options.selects(&row.name())) {
        let Some(outcome) = report.add(&row.name(), race::run(row, options), cells)? else {
            continue;
        };
        if let Some(Target::Speedup(_)) = row.target {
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
    let target = outcome.target.zip(outcome.met).map(|(target, met)| match target {
        Target::Speedup(times) => format!("{times}x: {}", met_or_missed(met)),
        Target::AddedNanos(most) => format!("adds {most}: {}", met_or_missed(met)),
    });
    let mut cells = vec![
        format!("{:.2}%", outcome.passed_share * 100.0),
        time(outcome.ratelimit) + &added.unwrap_or_default(),
        time(outcome.baseline),
        format!("{:.2}x", outcome.speedup),
        target.unwrap_or_default(),
    ];
    cells.extend(outcome.peers.iter().map(|&it| format!("{}, {:.2}x", time(it), it.nanos / ours)));
    cells
}
