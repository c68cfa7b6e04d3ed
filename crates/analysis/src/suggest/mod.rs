//! Finds limits that fit the traffic of a capture.

mod limits;
mod measure;
mod peak;
mod report;
mod services;
mod watch;

use anyhow::{Result, ensure};

use self::{measure::Measurement, services::Services};
pub use self::{
    report::{Advice, Outlier, Spread, Suggestion},
    watch::watch,
};
use crate::recording::Recording;

pub struct Traffic {
    pub recording: Recording,
    /// The interfaces that it came from, if known.
    pub interfaces: Vec<String>,
    /// The recording holds one source in this many.
    pub sampling: u64,
}

impl From<Recording> for Traffic {
    fn from(recording: Recording) -> Self {
        Self { recording, interfaces: Vec::new(), sampling: 1 }
    }
}

pub fn suggest(Traffic { recording, interfaces, sampling }: Traffic) -> Result<Suggestion> {
    let services = Services::of(&recording)?;
    ensure!(
        !services.busy.is_empty(),
        "{} packets for the host's services are too few to go by; try a longer or busier time",
        services.uncovered
    );
    let measurement = Measurement::of(&recording, &services)?;
    Ok(Suggestion {
        interfaces,
        nat64_prefixes: recording.nat64_prefixes,
        services: (0..services.busy.len()).map(|at| measurement.advice(at, sampling)).collect(),
        uncovered: services.uncovered,
        sampling,
        too_many_sources: measurement.too_many_sources,
        capture: measurement.summary,
    })
}
