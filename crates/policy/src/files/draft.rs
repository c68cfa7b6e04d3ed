//! Replaces a file so that a crash leaves the old content or the new.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

/// The next content of a file. Dropping it changes nothing.
pub struct Draft {
    file: NamedTempFile,
    target: PathBuf,
}

impl Draft {
    pub fn of(target: &Path) -> io::Result<Self> {
        let directory = directory(target);
        fs::create_dir_all(directory)?;
        let file = NamedTempFile::with_prefix_in(prefix(target), directory)?;
        Ok(Self { file, target: target.to_owned() })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    pub fn commit(self) -> io::Result<()> {
        self.file().sync_all()?;
        self.file.persist(&self.target)?;
        File::open(directory(&self.target))?.sync_all()
    }

    /// Removes the drafts of `target` that a crash left behind, as far as it can.
    pub fn sweep(target: &Path) {
        let prefix = prefix(target);
        for entry in fs::read_dir(directory(target)).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(&prefix) {
                _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn directory(target: &Path) -> &Path {
    target.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

fn prefix(target: &Path) -> String {
    format!(".{}.draft-", target.file_name().unwrap_or_default().display())
}
