//! What a policy would have done to a capture.

use std::fmt;

use serde::Serialize;

use crate::{
    recording::Summary,
    report::{Stats, Top, text},
};

#[derive(Serialize)]
pub struct Replay {
    #[serde(flatten)]
    pub stats: Stats,
    pub sources: Top,
    #[serde(flatten)]
    pub census: Census,
    pub capture: Summary,
}

/// What the list of sources leaves out.
#[derive(Serialize)]
pub struct Census {
    /// `false` if there were too many to count apart, so that a row may be too low.
    pub sources_exact: bool,
    /// With the rows, these add up to all drops.
    pub unlisted_drops: u64,
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n\n{}\n\n{}", self.capture, self.stats, self.sources)?;
        if self.census.unlisted_drops > 0 {
            write!(f, "\n{} more drops are in no row.", text::count(self.census.unlisted_drops))?;
        }
        if !self.census.sources_exact {
            write!(
                f,
                "\nThere were too many sources to count apart: a row can lack what its source \
                 sent while it was among the lightest. The totals are exact."
            )?;
        }
        Ok(())
    }
}
