//! The last good copy of each list file.

use std::{
    collections::HashSet,
    fs::{self, File},
    hash::Hasher,
    io::{self, Seek},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use fnv::FnvHasher;

use crate::files::Draft;

const EXTENSION: &str = "list";

/// Where the copy of the list at `original` is kept.
pub fn path(directory: &Path, original: &Path) -> PathBuf {
    // Unlike std's hashers, this one gives the same name after an upgrade.
    let mut hasher = FnvHasher::default();
    original.components().for_each(|part| {
        hasher.write(part.as_os_str().as_bytes());
        hasher.write_u8(b'/');
    });
    directory.join(format!("{:016x}.{EXTENSION}", hasher.finish()))
}

/// A draft of `copy` with the content of `file`, ready to be read.
pub fn draft(mut file: &File, copy: &Path) -> io::Result<Draft> {
    let draft = Draft::of(copy)?;
    io::copy(&mut file, &mut draft.file())?;
    draft.file().rewind()?;
    Ok(draft)
}

/// Removes abandoned drafts and the copies that are not `wanted`. A failure is ignored.
pub fn keep_only(directory: &Path, wanted: &HashSet<PathBuf>) {
    for path in fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.contains(&format!(".{EXTENSION}")) && !wanted.contains(&path) {
            _ = fs::remove_file(&path);
        }
    }
}
