//! Reads what the program has counted and decided.

mod bans;
mod counters;
mod events;
mod explain;
mod scan;
mod sources;

use ipnet::IpNet;
use ratelimit_common::state::SourceKey;

pub(super) use self::explain::Listing;
pub use self::{
    bans::Ban,
    counters::Counter,
    events::{Event, Events, Flood},
    explain::{Explanation, RuleView, Tokens},
    scan::{Scan, ScanRow, SourceRow},
    sources::{Reader, TableUse},
};
use super::{Filter, rule_slots::RuleNames};

impl Filter {
    pub(super) fn names(&self) -> RuleNames {
        self.in_force.as_ref().map(|it| it.names.clone()).unwrap_or_default()
    }
}

fn network(key: &SourceKey) -> IpNet {
    let address = key.address().to_ip(key.family());
    // A key that was read while it changed can have any prefix length.
    IpNet::new(address, key.prefix()).unwrap_or_else(|_| address.into())
}
