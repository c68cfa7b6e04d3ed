//! Address lists: from the configuration and its files to sets of ranges.

mod report;

use std::path::Path;

use anyhow::Result;
pub use report::{Counts, ListReport, ListRole};

use crate::{
    config::Config,
    policy::{HostFacts, Lists},
};

/// Why the lists are read. The paths name the directory of the last good copies.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// A bad file is an error, and nothing is written.
    Check,
    /// The last good copy stands in for a bad or missing file.
    Start(&'a Path),
    /// A bad file is an error.
    Reload(&'a Path),
    /// The host's addresses changed: the lists of these reports are read again from their copies.
    Rebuild(&'a Path, &'a [ListReport]),
}

pub struct Loaded {
    pub lists: Lists,
    /// One for each file and each inline list of `[allow]` and `[deny]`.
    pub reports: Vec<ListReport>,
}

impl Loaded {
    /// Makes the files that were read the last good copies. Call it once the lists are in force.
    /// A failure is noted in the file's report.
    pub fn keep_copies(&mut self) {}
}

pub fn load(_config: &Config, _host: &HostFacts, _occasion: Occasion) -> Result<Loaded> {
    todo!()
}
