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
