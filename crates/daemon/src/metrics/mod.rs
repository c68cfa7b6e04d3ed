//! The Prometheus endpoint: `/metrics` and `/health` over HTTP.

mod endpoint;
mod exposition;
mod pages;
mod seats;
mod series;

pub use endpoint::{Absent, Endpoint};
pub use exposition::Snapshot;
