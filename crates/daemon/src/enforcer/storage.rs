//! Keeps the local changes on the disk, and knows when the disk is behind.

use std::path::Path;

use anyhow::Result;
use ratelimit_policy::store::{Changes, Opened, Store};
use tracing::{error, info};

pub struct Storage {
    store: Store,
    /// Why the stored changes could not be read at the start.
    damage: Option<String>,
    /// Why the changes in force could not be written.
    deferred: Option<String>,
}

impl Storage {
    pub(super) fn open(path: &Path) -> (Self, Changes) {
        let Opened { store, changes, damage } = Store::open(path);
        damage.iter().for_each(|damage| error!("{damage}"));
        (Self { store, damage, deferred: None }, changes)
    }

    /// Says that some changes are only in memory, and why, if so.
    pub fn deferred(&self) -> Option<String> {
        let cause = self.deferred.as_ref()?;
        Some(format!(
            "the latest changes are in force but not stored, so a restart would undo them: \
             {cause}; the daemon keeps trying"
        ))
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.damage.clone().into_iter().chain(self.deferred())
    }

    pub(super) fn save(&mut self, changes: &Changes) -> Result<()> {
        self.store.save(changes)?;
        if self.deferred.take().is_some() {
            info!("all changes are stored again");
        }
        Ok(())
    }

    pub(super) fn save_or_defer(&mut self, changes: &Changes) {
        if let Err(cause) = self.save(changes) {
            self.deferred = Some(format!("{cause:#}"));
        }
    }
}
