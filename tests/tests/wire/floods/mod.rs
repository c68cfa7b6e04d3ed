//! Floods from forged sources. Each test has the machine to itself.

mod budget;
mod cast;
mod full_speed;
mod housekeeping;
mod newcomers;
mod storm;
mod total;

use std::sync::LazyLock;
use std::time::Duration;

use ratelimit_tests::{Daemon, Testbed};
use serde_json::Value;

/// New sources a second: the default of `new_sources`, or less on a machine that cannot send a
/// flood of twenty times as many.
static BUDGET: LazyLock<u64> = LazyLock::new(|| (storm::top_speed() / 20).min(50_000));

/// Starts a daemon with `config` and [`BUDGET`].
fn start(bed: &Testbed, config: &str) -> Daemon {
    bed.start_with_config(&format!("new_sources = {}\n{config}", *BUDGET))
}

/// The most sources that a rule may let in.
fn admission_bound(flood: Duration) -> u64 {
    (2.0 * *BUDGET as f64 * (flood.as_secs_f64() + 1.0)) as u64
}

/// One rule's counters.
#[derive(Clone, Copy, Debug)]
struct RuleCounts {
    passed: u64,
    refused_as_new: u64,
}

impl RuleCounts {
    fn read(bed: &Testbed, name: &str) -> Self {
        let stats = bed.json("stats");
        let rule = stats["rules"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        Self {
            passed: rule["passed"]["packets"].as_u64().unwrap(),
            refused_as_new: rule["reasons"]["new_source"]["packets"].as_u64().unwrap_or(0),
        }
    }
}

/// The rules that `status` shows as flooded.
fn flooded_rules(bed: &Testbed) -> Vec<Value> {
    bed.json("status")["floods"].as_array().unwrap().iter().map(|it| it["rule"].clone()).collect()
}
