//! All that the full-screen view shows at one moment.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ActiveRow, Selection, Stats, Status};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    pub status: Status,
    pub stats: Stats,
    /// What each rule does, in words.
    pub rules: BTreeMap<String, String>,
    pub selection: Selection,
    pub sources: Vec<ActiveRow>,
}
