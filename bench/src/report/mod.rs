//! One part's results: a Markdown table, the same as JSON, and a chart.

mod chart;
mod figures;

use std::fmt::{self, Display};
use std::{fs, thread};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::chart::Chart;
pub use self::figures::{Figures, milliseconds};

pub struct Report {
    method: &'static str,
    table: Table,
    pub json: Vec<Value>,
    pub failures: Vec<String>,
    pub chart: Option<Chart>,
}

impl Report {
    pub fn new<'a>(method: &'static str, columns: impl IntoIterator<Item = &'a str>) -> Self {
        let mut table = Table::new();
        table.load_preset(presets::ASCII_MARKDOWN).set_header(Vec::from_iter(columns));
        Self { method, table, json: Vec::new(), failures: Vec::new(), chart: None }
    }

    pub fn is_empty(&self) -> bool {
        self.json.is_empty()
    }

    /// Adds a row and shows it as progress. A failed one is noted, and the others still run.
    pub fn add<T: Serialize>(
        &mut self,
        name: &str,
        result: Result<T>,
        cells: impl FnOnce(&T) -> Vec<String>,
    ) -> Result<Option<T>> {
        let (cells, mut json) = match &result {
            Ok(row) => (cells(row), serde_json::to_value(row)?),
            Err(error) => {
                eprintln!("{error:#}");
                self.failures.push(format!("{name}: {error:#}"));
                (vec!["FAILED".to_owned()], json!({ "error": format!("{error:#}") }))
            }
        };
        eprintln!("{name}: {}", cells.join(" | "));
        json["name"] = name.into();
        self.json.push(json);
        self.table.add_row([name.to_owned()].into_iter().chain(cells).collect::<Vec<_>>());
        Ok(result.ok())
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n\n{}", self.table, self.method)?;
        self.failures.iter().try_for_each(|failure| write!(f, "\n\nFAILED {failure}"))
    }
}

/// The hardware and kernel that the figures belong to.
pub fn machine() -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!("{model}, {} CPUs, Linux {}", thread::available_parallelism()?, kernel.trim()))
}

pub fn met_or_missed(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// The sample that `share` of the others lie below.
pub fn quantile(samples: &[f64], share: f64) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() as f64 * share) as usize).copied()
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5).unwrap_or(f64::NAN)
}
