//! Reads and writes the stored changes.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{Changes, format};
use crate::{clock::Clocks, files::Draft, value::printable};

pub struct Store {
    path: PathBuf,
    /// Set if the file is unusable and has not been moved aside. It must not be overwritten.
    in_the_way: bool,
}

pub struct Opened {
    pub store: Store,
    pub changes: Changes,
    /// Says why the file could not be used and where it is kept.
    pub damage: Option<String>,
}

impl Store {
    /// Reads the file at `path`, which need not exist. One that cannot be used is moved aside, so
    /// that the limiter still starts.
    pub fn open(path: &Path) -> Opened {
        Draft::sweep(path);
        let mut store = Self { path: path.to_owned(), in_the_way: false };
        let cause = match store.read() {
            Ok(changes) => {
                // Saving converts the expiries to this boot's monotonic clock, so that setting the
                // wall clock cannot move them. If it fails, the old file is still valid.
                if changes.has_expiries() {
                    _ = store.save(&changes);
                }
                return Opened { store, changes, damage: None };
            }
            Err(cause) => cause,
        };
        store.in_the_way = true;
        let fate = match store.move_aside() {
            Ok(kept) => format!("it is kept as {}", kept.display()),
            Err(error) => format!("it stays, as it cannot be moved: {error}"),
        };
        let (path, cause) = (path.display(), printable(cause));
        let damage = format!("the changes stored in {path} are not in force ({cause}); {fate}");
        Opened { store, changes: Changes::default(), damage: Some(damage) }
    }

    /// Returns once `changes` are on the disk.
    pub fn save(&mut self, changes: &Changes) -> Result<()> {
        changes.check_size()?;
        self.write(changes).with_context(|| {
            format!("cannot store the change in {}; is the disk full?", self.path.display())
        })
    }

    fn read(&self) -> Result<Changes> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Changes::default()),
            bytes => format::decode(&bytes?, &Clocks::now()),
        }
    }

    fn write(&mut self, changes: &Changes) -> Result<()> {
        if self.in_the_way && self.path.try_exists()? {
            self.move_aside()?;
        }
        self.in_the_way = false;
        let draft = Draft::of(&self.path)?;
        draft.file().write_all(&format::encode(changes, Clocks::now())?)?;
        Ok(draft.commit()?)
    }

    fn move_aside(&mut self) -> io::Result<PathBuf> {
        let kept = (1..)
            .map(|number| self.path.with_added_extension(format!("unusable-{number}")))
            .find(|path| !path.exists())
            .expect("a directory is finite");
        fs::rename(&self.path, &kept)?;
        self.in_the_way = false;
        Ok(kept)
    }
}
