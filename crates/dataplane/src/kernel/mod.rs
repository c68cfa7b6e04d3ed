//! Owns the maps and programs. Nothing else in the daemon touches them.

mod bans;
mod counters;
mod events;
mod explain;
mod filter;
mod flows;
#[cfg(test)]
mod layout_tests;
mod mapped;
mod maps;
mod migrate;
mod pins;
mod program;
mod publish;
mod rule_slots;
mod scan;
mod simulation;
mod sizes;
mod sources;
pub mod sys;
mod table;
mod tables;
mod tap;

pub use ratelimit_common::{
    flow::Connection,
    outcome::{Outcome, Reason},
};

pub use self::{
    bans::Ban,
    counters::Counter,
    events::{Event, Events, Flood},
    explain::{AddressView, RuleView},
    filter::Filter,
    flows::{Egress, Flows, KnownFlow},
    program::{Framing, Program},
    publish::PreparedPolicy,
    scan::{Scan, ScanRow, SourceRow},
    simulation::{Arrival, Judgement, Simulation},
    sizes::Machine,
    sources::Reader,
    tables::{Block, LoadedLists},
    tap::{Sample, TapOptions, TapReader},
};
