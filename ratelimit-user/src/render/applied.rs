//! What `check`, `reload`, `detach`, `set`, `allow`, `deny`, `unset` and `capture` print.

use std::fmt;

use ratelimit_api::{
    capture::Captured,
    report::{Detached, LoadedConfig},
};
use ratelimit_policy::{
    edit::{AccessOutcome, SetOutcome, UnsetOutcome},
    value::printable,
};

use super::{Render, text};

impl Render for LoadedConfig {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.config {
            Some(path) if self.in_force => write!(f, "reloaded {}", printable(path.display()))?,
            Some(path) => write!(f, "{} is valid", printable(path.display()))?,
            None => write!(f, "reloaded the flags; there is no configuration file")?,
        }
        write!(f, "\nrules: {}", self.rules.join(", "))?;
        if self.overrides > 0 {
            write!(f, "\noverrides: {}", self.overrides)?;
        }
        self.lists.iter().try_for_each(|list| write!(f, "\n{list}"))?;
        self.interfaces.iter().try_for_each(|interface| write!(f, "\n{interface}"))?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))?;
        self.ignored.iter().try_for_each(|what| write!(f, "\nnot in force: {what}"))
    }
}

impl Render for Captured {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [captured, missed] = [self.captured, self.missed].map(text::count);
        write!(f, "{captured} packets captured, {missed} missed")
    }
}

/// These print the same words that the daemon logs.
macro_rules! as_logged {
    ($($outcome:ty),+) => {$(
        impl Render for $outcome {
            fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )+};
}

as_logged!(AccessOutcome, Detached, SetOutcome, UnsetOutcome);
