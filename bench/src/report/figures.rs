//! A table of single numbers.

use std::time::Instant;

use anyhow::Result;
use serde::Serialize;

use super::{Report, median, met_or_missed};

pub struct Figures(pub Report);

#[derive(Serialize)]
struct Figure {
    value: f64,
    unit: &'static str,
    at_most: Option<f64>,
    met: Option<bool>,
}

impl Figures {
    pub fn new(method: &'static str) -> Self {
        Self(Report::new(method, ["What", "Measured", "Target"]))
    }

    pub fn add(
        &mut self,
        name: &str,
        value: Result<f64>,
        unit: &'static str,
        at_most: Option<f64>,
    ) -> Result<()> {
        let met = |value| at_most.map(|most| value <= most);
        let figure = value.map(|value| Figure { value, unit, at_most, met: met(value) });
        let cells = |figure: &Figure| {
            let target = at_most.zip(figure.met);
            let target = target.map(|(most, met)| format!("{most} {unit}: {}", met_or_missed(met)));
            vec![format!("{:.1} {unit}", figure.value), target.unwrap_or_default()]
        };
        self.0.add(name, figure, cells).map(drop)
    }

    /// The median of several times in milliseconds.
    pub fn add_time(
        &mut self,
        name: &str,
        samples: impl Iterator<Item = Result<f64>>,
        at_most: Option<f64>,
    ) -> Result<()> {
        let samples = samples.collect::<Result<Vec<_>>>();
        self.add(name, samples.map(|samples| median(&samples)), "ms", at_most)
    }
}

pub fn milliseconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}
