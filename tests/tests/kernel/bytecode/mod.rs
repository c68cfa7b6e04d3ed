//! The program on a fake clock, without a daemon.

mod algorithms;
mod bans;
mod batches;
mod chart;
mod encapsulation;
mod eviction;
mod flooders;
mod flows;
mod headers;
mod limits;
mod model;
mod promise;
#[path = "../../../../crates/common/tests/meters/reference.rs"]
mod reference;
mod rig;
mod rules;
