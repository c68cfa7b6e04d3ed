//! The heaviest sources.

use clap::ValueEnum;
use ratelimit_policy::{
    lists::{Geo, Location},
    value::Source,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Top(pub Vec<TopRow>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopRow {
    pub source: Source,
    /// `None` for a denied or banned source.
    pub rule: Option<String>,
    /// Includes what a dry run would have dropped.
    pub dropped: u64,
    pub passed: u64,
    /// The reason for the last drop.
    pub reason: Option<String>,
    #[serde(flatten)]
    pub location: Location,
}

impl TopRow {
    /// A network gets the location of its first address.
    pub fn locate(&mut self, geo: &Geo) {
        self.location = geo.locate(self.source.net().addr());
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ranking {
    #[default]
    Dropped,
    Passed,
}

impl Ranking {
    /// Orders the two values for sorting: the one that is ranked by comes first.
    pub fn first<T>(self, dropped: T, passed: T) -> (T, T) {
        match self {
            Self::Dropped => (dropped, passed),
            Self::Passed => (passed, dropped),
        }
    }
}
