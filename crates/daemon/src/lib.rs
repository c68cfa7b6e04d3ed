//! The daemon: the only writer of an instance's policy and maps. It is never on the packet path.
//!
//! One task owns the daemon's `state`. The `commands` of clients and the background `tasks` send
//! it jobs through a `handle`. Slow work, such as reading lists, runs on other threads. Every
//! change of policy goes through the `enforcer`.

mod commands;
mod control;
mod enforcer;
mod fleet;
mod gateways;
mod handle;
mod launch;
mod logging;
mod membership;
mod memory;
mod metrics;
mod pcap;
mod private_folders;
mod reports;
mod run;
mod samples;
mod spool;
mod state;
mod summary;
mod systemd;
mod tasks;

pub use self::{control::InstanceLock, launch::Launch, run::run};
