//! Prints reports and errors.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
    process::ExitCode,
};

use anyhow::{Context, Error, Result};
use clap::error::{ContextKind, ContextValue};
use itertools::Itertools;
use ratelimit_api::control::WrongUsage;
use ratelimit_policy::value::{printable, printable_json};
use serde::Serialize;

use crate::render::Render;

pub struct Output {
    pub json: bool,
}

impl Output {
    /// A closed pipe, as with `| head`, is not an error.
    pub fn print(&self, report: &(impl Render + Serialize)) -> Result<()> {
        self.print_while_read(report).map(drop)
    }

    /// Returns `false` if the pipe is closed.
    pub fn print_while_read(&self, report: &(impl Render + Serialize)) -> Result<bool> {
        match writeln!(io::stdout(), "{}", self.render(report)?) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
            result => result.map(|()| true).context("cannot write the output"),
        }
    }

    /// How many rows of a ranking to print.
    pub fn rows(&self, asked: Option<usize>) -> usize {
        asked.unwrap_or(if self.json { 1000 } else { 20 })
    }

    pub fn render(&self, report: &(impl Render + Serialize)) -> Result<String> {
        Ok(if self.json {
            printable_json(&serde_json::to_string(report)?)
        } else {
            safe(&report.text())
        })
    }
}

/// Prints to stderr, so that it stays out of the output.
pub fn print_note(text: &str) {
    writeln!(io::stderr(), "{}", safe(&text)).ok();
}

pub fn fail(error: &Error) -> ExitCode {
    // If stderr is closed, the exit code still reports the failure.
    writeln!(io::stderr(), "error: {}", safe(&format_args!("{error:#}"))).ok();
    if error.is::<WrongUsage>() { ExitCode::from(2) } else { ExitCode::FAILURE }
}

/// Escapes the arguments that clap quotes in `error`.
pub fn safe_usage_error(mut error: clap::Error) -> clap::Error {
    use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue, Suggested};
    for kind in [InvalidArg, InvalidSubcommand, InvalidValue] {
        if let Some(ContextValue::String(text)) = error.get(kind)
            && printable(text) != *text
        {
            error.insert(kind, ContextValue::String(printable(text)));
            // Tips quote the argument again.
            error.remove(Suggested);
        }
    }
    error
}

/// Keeps the newlines and tabs that lay a report out. Text that may hold those itself, such as a
/// path, must be escaped where it enters the report.
fn safe(text: &impl Display) -> String {
    text.to_string().lines().map(|line| line.split('\t').map(printable).join("\t")).join("\n")
}
