//! The Prometheus endpoint: `/metrics` and `/health` over HTTP.

mod connection_limit;
mod endpoint;
mod exposition;
mod pages;
mod series;

pub use endpoint::{Absent, Endpoint};
pub use exposition::Snapshot;
