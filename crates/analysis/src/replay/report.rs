//! What a policy would have done to a capture.

use ratelimit_api::report::{Stats, Top};
use serde::Serialize;

use crate::recording::Summary;

#[derive(Serialize)]
pub struct Replay {
    #[serde(flatten)]
    pub stats: Stats,
    pub sources: Top,
    #[serde(flatten)]
    pub completeness: Completeness,
    pub capture: Summary,
}

/// How complete the list of sources is.
#[derive(Serialize)]
pub struct Completeness {
    /// `false` if there were too many sources to count each one, so that a row may be too low.
    pub sources_exact: bool,
    /// The drops that are in no row.
    pub unlisted_drops: u64,
}
