//! The result of one check of the host.

use anyhow::{Result, bail};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub severity: Severity,
    pub detail: String,
    /// What to do about it, with the command in backticks if there is one.
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Ok,
    /// The filter runs, but perhaps only in generic mode or without its egress hook.
    Warning,
    /// The filter cannot run.
    Problem,
}

impl Finding {
    pub fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, severity: Severity::Ok, detail: detail.into(), fix: None }
    }

    pub fn warning(check: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, fix: Some(fix.into()), ..Self::ok(check, detail) }
    }

    pub fn problem(check: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Problem, ..Self::warning(check, detail, fix) }
    }

    /// The cause and the remedy.
    pub fn sentence(&self) -> String {
        match &self.fix {
            Some(fix) => format!("{}; {fix}", self.detail),
            None => self.detail.clone(),
        }
    }

    /// Turns a problem into an error.
    pub fn require(self) -> Result<()> {
        if self.severity == Severity::Problem {
            bail!(self.sentence());
        }
        Ok(())
    }
}
