//! Everything that the live view of `top` shows at one moment.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Ranking, Stats, Status, TopRow};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    pub status: Status,
    pub stats: Stats,
    /// What each rule does, in words.
    pub rules: BTreeMap<String, String>,
    pub selection: Selection,
    pub sources: Vec<ActiveRow>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    #[default]
    Source,
    /// By /24 and /48, across all rules.
    Network,
}

/// Which of the heaviest sources to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub by: Ranking,
    pub grouping: Grouping,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActiveRow {
    /// For a network, the rule and the reason are those of its heaviest source.
    #[serde(flatten)]
    pub totals: TopRow,
    /// `None` until the table has been scanned twice.
    pub rates: Option<Rates>,
    pub sources: usize,
}

/// In packets a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub dropped: f32,
    pub passed: f32,
}
