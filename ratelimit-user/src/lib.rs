//! The `ratelimit` daemon and command line.

mod attach;
pub mod capture;
pub mod cli;
pub mod clock;
mod compile;
pub mod config;
pub mod control;
pub mod daemon;
pub mod demo;
mod files;
mod fleet;
mod heaviest;
pub mod host;
pub mod kernel;
pub mod lists;
mod metrics;
pub mod places;
pub mod policy;
mod recording;
mod replay;
pub mod report;
pub mod store;
mod suggest;
#[cfg(test)]
mod testing;
mod tui;
pub mod value;
