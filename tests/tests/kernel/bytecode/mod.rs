//! The program on a fake clock, without a daemon.

mod algorithms;
mod bans;
mod batches;
mod chart;
mod headers;
mod instalments;
mod limits;
mod model;
#[path = "../../../../crates/common/tests/meters/reference.rs"]
mod reference;
mod rig;
mod rules;
