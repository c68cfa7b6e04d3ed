//! Errors that point at a line of the configuration.

use std::{fmt::Display, ops::Range, path::Path};

use anyhow::{Error, anyhow};
use toml::Spanned;

use crate::value::printable;

pub type Checked<T> = Result<T, Problem>;

pub struct Problem {
    /// `None` if the flags are at fault.
    span: Option<Range<usize>>,
    message: String,
}

/// Fails with `message` at the value `at` unless `valid`.
pub fn require<T>(valid: bool, at: &Spanned<T>, message: impl Display) -> Checked<()> {
    if valid { Ok(()) } else { Err(Problem::at(at, message)) }
}

impl Problem {
    pub fn new(span: Option<Range<usize>>, message: impl Display) -> Self {
        Self { span, message: message.to_string() }
    }

    pub fn at<T>(value: &Spanned<T>, message: impl Display) -> Self {
        Self::new(Some(value.span()), message)
    }

    pub fn into_error(self) -> Error {
        anyhow!(self.message)
    }

    /// Adds the file and the line's number. Quotes the line too, unless it may hold a password.
    pub fn locate(self, path: &Path, text: &str) -> Error {
        let Some(span) = &self.span else { return self.into_error() };
        let before = &text[..text.floor_char_boundary(span.start)];
        let start = before.rfind('\n').map_or(0, |end| end + 1);
        let line = text[start..].lines().next().unwrap_or_default().trim_ascii();
        let place = format!("{}:{}", printable(path.display()), before.matches('\n').count() + 1);
        let message = excerpt(&self.message, 500);
        if may_hold_password(&text[..start], line) {
            return anyhow!("{place}: {}", without_values(&message));
        }
        anyhow!("{place}: {message}{}\n    {}", hint(&message, line), excerpt(line, 160))
    }
}

impl From<toml::de::Error> for Problem {
    fn from(error: toml::de::Error) -> Self {
        Self::new(Some(error.span().unwrap_or(0..0)), error.message().trim_end())
    }
}

/// A remedy for common typing mistakes, for which the TOML parser's message is hard to act on.
fn hint(message: &str, line: &str) -> &'static str {
    if matches!(line, "[rule]" | "[override]") {
        "; write double brackets, as in [[rule]]"
    } else if message.contains("expected a sequence") {
        "; put it in brackets, as in [53]"
    } else if line.contains(['“', '”', '‘', '’']) {
        "; use straight quotes"
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii() || c == '\u{200b}') {
        "; the line has an invisible special space, as copied from a web page: type it again"
    } else if message.starts_with("invalid float") {
        "; anything but a plain number needs quotes"
    } else {
        ""
    }
}

fn may_hold_password(before: &str, line: &str) -> bool {
    let table = before.lines().rfind(|line| line.trim_start().starts_with('['));
    let line = line.to_lowercase();
    table.is_some_and(|table| table.contains("fleet"))
        || ["://", "@", "passw", "url"].iter().any(|mark| line.contains(mark))
}

/// `message` without the text and numbers that it quotes from the file.
fn without_values(message: &str) -> String {
    let values = if message.starts_with("invalid type") { &['"', '`'][..] } else { &['"'] };
    match message.find(values).zip(message.rfind(values)) {
        Some((first, last)) => format!("{}(hidden){}", &message[..first], &message[last + 1..]),
        None => message.to_owned(),
    }
}

fn excerpt(text: &str, max: usize) -> String {
    text.chars().take(max).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
