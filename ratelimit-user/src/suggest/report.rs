//! The suggestion, whose text is a configuration with its reasons in the comments.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use super::services::Service;
use crate::{recording::Summary, report::text, value::Source};

/// A service's sources with one packet each look forged from this number on, if they are most.
const MANY_STRANGERS: usize = 10_000;
const FEW_SOURCES: usize = 10;

#[derive(Serialize)]
pub struct Suggestion {
    pub interfaces: Vec<String>,
    pub services: Vec<Advice>,
    /// Packets that no suggested rule matches.
    pub uncovered: u64,
    /// One source in this many was watched.
    pub sampling: u64,
    /// The lightest sources are missing from the counts and spreads.
    pub too_many_sources: bool,
    pub capture: Summary,
}

/// The measurements of one service, and the limits that follow. Rates are per second.
#[derive(Serialize)]
pub struct Advice {
    #[serde(skip)]
    pub service: Service,
    pub rule: String,
    pub sources: usize,
    pub one_packet_sources: usize,
    /// Of each source's busiest second.
    pub peaks: Spread,
    /// Of the burst that each source needs at `rate`.
    pub bursts: Spread,
    /// The busiest second of all ordinary sources.
    pub ordinary_together: u64,
    /// The most new sources in a second.
    pub newcomers: u64,
    pub rate: u64,
    pub burst: u64,
    pub total: u64,
    pub new_sources: u64,
    /// Every source that would lose packets.
    pub outliers: Vec<Outlier>,
}

#[derive(Serialize)]
pub struct Spread {
    pub median: u64,
    pub p90: u64,
    pub p99: u64,
    pub max: u64,
}

#[derive(Serialize)]
pub struct Outlier {
    pub source: Source,
    pub packets: u64,
    pub peak: u32,
}

impl Spread {
    pub fn of(values: impl Iterator<Item = u64>) -> Self {
        let values = values.sorted_unstable().collect_vec();
        let [median, p90, p99, max] = [50, 90, 99, 100].map(|percent| {
            let rank = (values.len() * percent).div_ceil(100);
            values[..rank].last().copied().unwrap_or(0)
        });
        Self { median, p90, p99, max }
    }

    fn row(&self, label: &str) -> String {
        format!("  {label}\t{}\t{}\t{}\t{}", self.median, self.p90, self.p99, self.max)
    }
}

fn comment(f: &mut fmt::Formatter<'_>, text: impl fmt::Display) -> fmt::Result {
    text.to_string().lines().try_for_each(|line| writeln!(f, "# {line}"))
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        comment(f, &self.capture)?;
        if self.sampling > 1 {
            let share = format!("That is what one source in {} sent.", self.sampling);
            comment(
                f,
                share + " Totals are scaled up; a source that was not watched may be heavier.",
            )?;
        }
        if self.too_many_sources {
            comment(
                f,
                "There were too many sources to count apart; the spreads lack the lightest.",
            )?;
        }
        if self.uncovered > 0 {
            let uncovered = text::count(self.uncovered);
            comment(f, format!("{uncovered} packets went to no busy service, and get no limit."))?;
        }
        match &self.interfaces[..] {
            [] => write!(f, "\n# interfaces = [\"eth0\"]")?,
            names => write!(f, "\ninterfaces = {}", toml::Value::from(names.to_vec()))?,
        }
        self.services.iter().try_for_each(|advice| write!(f, "\n\n{advice}"))
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, sources, ordinary_together, newcomers, rate, burst, .. } = self;
        let spreads = [
            format!("{rule}, sources: {sources}\tMEDIAN\t90%\t99%\tMAX"),
            self.peaks.row("packets in the busiest second"),
            self.bursts.row(&format!("burst needed at {rate}/s")),
        ];
        comment(f, text::table(spreads))?;
        comment(
            f,
            format!(
                "At most {ordinary_together} ordinary packets and {newcomers} new sources a second."
            ),
        )?;
        if *sources < FEW_SOURCES {
            comment(f, "So few sources say little about what is ordinary.")?;
        }
        if self.one_packet_sources >= MANY_STRANGERS.max(sources / 2) {
            comment(
                f,
                "Most sources sent one packet. If that was a flood, total and new_sources are too high.",
            )?;
        }
        if self.outliers.is_empty() {
            comment(f, "No source would have lost a packet.")?;
        } else {
            comment(f, "Outliers that this would limit:")?;
            let rows = self.outliers.iter().map(|Outlier { source, packets, peak }| {
                format!("  {source}\tup to {peak}/s\t{} packets", text::count(*packets))
            });
            comment(f, text::table(rows))?;
        }
        writeln!(f, "{}\nrate = \"{rate}/s\"\nburst = {burst}", self.service.heading())?;
        write!(
            f,
            "total = {{ rate = \"{}/s\" }}\nnew_sources = \"{}/s\"",
            self.total, self.new_sources
        )
    }
}
