//! Marks the errors that get exit code 2.

use std::fmt;

#[derive(Debug)]
pub struct WrongUsage(String);

/// Marks `error` as a mistake in the command line.
pub fn wrong_usage(error: impl fmt::Display) -> anyhow::Error {
    WrongUsage(format!("{error:#}")).into()
}

impl fmt::Display for WrongUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongUsage {}
