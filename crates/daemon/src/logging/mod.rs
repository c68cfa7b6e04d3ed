//! The daemon's log on stderr: plain, for journald, or JSON.

mod format;
mod sink;

use std::fmt::Display;

use itertools::Itertools;
use ratelimit_policy::value::{printable, printable_json};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

pub use self::sink::{Drain, LinesLeftOut};

/// The log target for lines that packets cause. Remote hosts decide how many there are.
pub const TRAFFIC: &str = "traffic";

/// Dropping the result writes the queued lines and ends the log.
pub fn start(json: bool) -> Drain {
    let (sink, drain) = sink::open(if json { printable_json } else { |line| printable(line) });
    let layer = fmt::layer().with_ansi(false).with_writer(sink);
    let layer = match json {
        true => layer.json().flatten_event(true).with_target(false).boxed(),
        false => layer.event_format(format::Line::for_stderr()).boxed(),
    };
    let own = Targets::new().with_targets(["ratelimit", TRAFFIC].map(|it| (it, LevelFilter::INFO)));
    tracing_subscriber::registry().with(layer).with(own).init();
    drain
}

/// The first lines of `report`, joined into one.
pub fn one_line(report: &impl Display) -> String {
    const SHOWN: usize = 10;
    let text = format!("{report:#}");
    let mut lines = text.lines().map(str::trim);
    let shown = lines.by_ref().take(SHOWN).join("; ");
    match lines.count() {
        0 => shown,
        more => format!("{shown}; and {more} more"),
    }
}
