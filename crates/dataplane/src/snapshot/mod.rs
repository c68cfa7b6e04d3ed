//! Turns what was read from the maps into the daemon's reports.

mod activity;
mod explanation;
mod stats;
mod top;

use ratelimit_api::report::BanRow;
use ratelimit_policy::clock;

pub use self::{
    activity::Activity,
    explanation::explanation,
    stats::stats,
    top::{top, top_of_scan},
};
use crate::kernel::Ban;

impl From<Ban> for BanRow {
    fn from(Ban { source, rule, until, dry }: Ban) -> Self {
        let ends_in = clock::remaining(until).map(|left| left.as_secs_f64().ceil() as u64);
        Self { source: source.into(), rule, ends_in, dry_run: dry, shared_by: None }
    }
}
