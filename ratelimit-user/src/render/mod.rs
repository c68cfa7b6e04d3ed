//! The reports as text for people.

mod applied;
mod diagnosis;
mod explanation;
mod fleet;
mod listing;
mod replay;
mod stats;
mod status;
mod suggestion;
pub mod text;
mod top;

use std::fmt;

pub use self::{diagnosis::Diagnosis, stats::established_drops, status::summary};

/// [`fmt::Display`] for the reports, which belong to other crates.
pub trait Render {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result;

    fn text(&self) -> impl fmt::Display {
        fmt::from_fn(|f| self.render(f))
    }
}
