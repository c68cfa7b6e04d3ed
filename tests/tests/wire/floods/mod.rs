//! Floods from forged sources. Each test has the machine to itself.

mod budget;
mod cast;
mod full_speed;
mod housekeeping;
mod newcomers;
mod storm;
mod total;

use std::time::Duration;

use ratelimit_tests::Testbed;
use serde_json::Value;

/// The default of `new_sources`, a second.
const BUDGET: u64 = 50_000;

/// The most sources that a rule may let in.
fn admission_bound(flood: Duration) -> u64 {
    (2.0 * BUDGET as f64 * (flood.as_secs_f64() + 1.0)) as u64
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
