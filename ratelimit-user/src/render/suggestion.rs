//! What `suggest` prints: a configuration, with its reasons in the comments.

use std::fmt;

use ratelimit_analysis::suggest::{Advice, Outlier, Spread, Suggestion};

use super::{Render, text};

/// From this number on, sources with one packet each look forged, if they are also the majority.
const MANY_ONE_PACKET_SOURCES: usize = 10_000;

const FEW_SOURCES: usize = 10;

fn row(spread: &Spread, label: &str) -> String {
    format!("  {label}\t{}\t{}\t{}\t{}", spread.median, spread.p90, spread.p99, spread.max)
}

fn comment(f: &mut fmt::Formatter<'_>, text: impl fmt::Display) -> fmt::Result {
    text.to_string().lines().try_for_each(|line| writeln!(f, "# {line}"))
}

impl Render for Suggestion {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        comment(f, self.capture.text())?;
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
        if !self.nat64_prefixes.is_empty() {
            let prefixes = Vec::from_iter(self.nat64_prefixes.iter().map(ToString::to_string));
            write!(f, "\nnat64_prefixes = {}", toml::Value::from(prefixes))?;
        }
        self.services.iter().try_for_each(|advice| write!(f, "\n\n{}", advice.text()))
    }
}

impl Render for Advice {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, sources, ordinary_together, newcomers, rate, burst, .. } = self;
        let spreads = [
            format!("{rule}, sources: {sources}\tMEDIAN\t90%\t99%\tMAX"),
            row(&self.peaks, "packets in the busiest second"),
            row(&self.bursts, &format!("burst needed at {rate}/s")),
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
        if self.one_packet_sources >= MANY_ONE_PACKET_SOURCES.max(sources / 2) {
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
