//! What was set from the command line, and the file that keeps it.
//!
//! To run a command: clone the [`Changes`], apply the command to the clone, [`Store::save`] it,
//! and only then put it in force. A command that fails leaves its `Changes` as they were.

mod request;

use std::path::Path;

use anyhow::Result;
pub use request::*;

use crate::{
    clock::Moment,
    config::Config,
    policy::Access,
    value::{Source, Tag},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {}

pub struct EntryKey {
    pub source: Source,
    pub access: Access,
    pub tag: Option<Tag>,
}

impl std::fmt::Display for EntryKey {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.access, self.source)
    }
}

impl Changes {
    pub fn set(
        &mut self,
        _: &SetRequest,
        _: &Config,
        _fleet: &Changes,
        _now: Moment,
    ) -> Result<SetOutcome> {
        todo!()
    }

    /// `allow` or `deny`.
    pub fn add(&mut self, _: &AccessRequest, _: &Config, _now: Moment) -> Result<AccessOutcome> {
        todo!()
    }

    /// Finding nothing is no error here, since the caller may still lift a ban.
    pub fn unset(&mut self, _: &UnsetRequest, _: &Config, _now: Moment) -> Result<UnsetOutcome> {
        todo!()
    }

    /// Forgets what has ended, and what a later edit of the file or flags has replaced. Call it
    /// whenever a configuration is loaded; if it returns any lines, log them and save.
    pub fn reconcile(&mut self, _: &Config, _now: Moment) -> Vec<String> {
        todo!()
    }
}

pub struct Store {}

pub struct Opened {
    pub store: Store,
    pub changes: Changes,
    /// Says why the file could not be used and where it is kept.
    pub damage: Option<String>,
}

impl Store {
    /// Reads the file at `path`, which need not exist.
    pub fn open(_path: &Path) -> Opened {
        todo!()
    }

    pub fn save(&mut self, _: &Changes) -> Result<()> {
        todo!()
    }
}
