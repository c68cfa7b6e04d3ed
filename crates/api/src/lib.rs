//! What the command line and the daemon say to each other, and the client that says it.

pub mod capture;
pub mod control;
pub mod paths;
pub mod report;
pub mod ssh;
