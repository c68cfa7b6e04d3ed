//! What `doctor` found.

use std::{collections::BTreeMap, fmt};

use ratelimit_dataplane::host::{Finding, Severity};
use serde::Serialize;

use super::{Render, text};

#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    pub host: Vec<Finding>,
    pub interfaces: BTreeMap<String, Vec<Finding>>,
}

impl Diagnosis {
    /// Whether the filter can run on this host, on at least one of the interfaces.
    pub fn can_run(&self) -> bool {
        let fine =
            |findings: &Vec<Finding>| findings.iter().all(|it| it.severity != Severity::Problem);
        fine(&self.host) && (self.interfaces.is_empty() || self.interfaces.values().any(fine))
    }
}

impl Render for Diagnosis {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let interfaces = self.interfaces.iter().map(|(name, it)| (format!("interface {name}"), it));
        for (heading, findings) in [("host".to_owned(), &self.host)].into_iter().chain(interfaces) {
            let lines = findings.iter().flat_map(|Finding { check, severity, detail, fix }| {
                let severity = match severity {
                    Severity::Ok => "ok",
                    Severity::Warning => "warning",
                    Severity::Problem => "PROBLEM",
                };
                let fix = fix.iter().map(|fix| format!("\t\tfix: {fix}"));
                [format!("  {severity:7}\t{check:15}\t{detail}")].into_iter().chain(fix)
            });
            writeln!(f, "{heading}\n{}\n", text::table(lines))?;
        }
        f.write_str(if self.can_run() { "The filter can run here." } else { "" })
    }
}
