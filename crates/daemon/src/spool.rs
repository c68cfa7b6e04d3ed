//! Applies the lines that fail2ban appends to the spool file, also those from before the start.
//!
//! The writer is a shell's `>>`, which takes no lock. So the file is renamed before it is read,
//! and never truncated: lines that were applied are overwritten with newlines. A writer that
//! opened the file just before the rename still appends to it, and that line is read in the next
//! round, before another file takes the name.
//!
//! While the changes cannot be stored, the spool is their only copy on the disk. Its files then
//! stay as they are, and the daemon remembers how far it has applied each.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use anyhow::{Context, Result};
use ratelimit_policy::{clock, edit::SpoolLine};
use tracing::{error, info};

use crate::{
    enforcer::{Change, Enforcer},
    logging,
};

/// How many lines of one batch are logged one by one.
const LOGGED_LINES: usize = 20;

pub struct Spool {
    pub folder: PathBuf,
    /// Why its lines cannot be applied.
    pub failure: Option<String>,
    applied: Vec<AppliedLines>,
}

/// The start of a file, which is in force but not blanked yet.
struct AppliedLines {
    /// Kept open, so that no other file can get its inode.
    _file: File,
    inode: u64,
    len: u64,
}

impl Spool {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, failure: None, applied: Vec::new() }
    }

    /// The file that was renamed, and the one that fail2ban appends to.
    pub fn files(&self) -> [PathBuf; 2] {
        ["taken", "commands"].map(|name| self.folder.join(name))
    }

    /// Applies all lines that are waiting.
    pub fn drain(&mut self, enforcer: &mut Enforcer) -> Result<()> {
        let [taken, incoming] = self.files();
        // Asked first: once there is a new file, the writer is done with the old one.
        let has_new = incoming.try_exists()?;
        self.apply_new_lines(enforcer, &taken)?;
        if has_new && self.applied.is_empty() {
            fs::rename(incoming, &taken)?;
            self.apply_new_lines(enforcer, &taken)?;
        } else if has_new {
            self.apply_new_lines(enforcer, &incoming)?;
        }
        Ok(())
    }

    /// Blanks the lines that were applied, once the store has them. Call it after whatever may have
    /// stored them: a restart would apply them again, and so undo a later `unset`.
    pub fn blank_stored(&mut self, enforcer: &Enforcer) -> Result<()> {
        if self.applied.is_empty() || enforcer.storage.deferred().is_some() {
            return Ok(());
        }
        for path in self.files() {
            if let Some((mut file, inode)) = open(File::options().write(true), &path)? {
                let mut blanks = io::repeat(b'\n').take(self.applied_len(inode));
                io::copy(&mut blanks, &mut file).context("cannot mark it as read")?;
            }
        }
        self.applied.clear();
        Ok(())
    }

    fn apply_new_lines(&mut self, enforcer: &mut Enforcer, path: &Path) -> Result<()> {
        if let Some((mut file, inode)) = open(File::options().read(true), path)? {
            let start = file.seek(SeekFrom::Start(self.applied_len(inode)))?;
            if let more @ 1.. = apply(enforcer, &file)? {
                self.applied.retain(|it| it.inode != inode);
                self.applied.push(AppliedLines { _file: file, inode, len: start + more });
            }
        }
        self.blank_stored(enforcer)
    }

    fn applied_len(&self, inode: u64) -> u64 {
        self.applied.iter().find(|it| it.inode == inode).map_or(0, |it| it.len)
    }
}

/// The file with its inode, if it exists.
fn open(options: &OpenOptions, path: &Path) -> io::Result<Option<(File, u64)>> {
    match options.open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        file => file.and_then(|file| file.metadata().map(|it| Some((file, it.ino())))),
    }
}

/// Puts the whole lines of `file` in force with one commit, and returns their length, or 0 if all
/// are blank.
fn apply(enforcer: &mut Enforcer, file: &File) -> Result<u64> {
    let mut file = BufReader::new(file);
    let (now, wall) = (clock::now(), SystemTime::now());
    let (mut changes, mut bytes, mut length) = (None, Vec::new(), 0);
    let (mut applied, mut refused) = (Vec::new(), 0);
    while file.read_until(b'\n', &mut bytes)? > 0 && bytes.ends_with(b"\n") {
        length += bytes.len() as u64;
        if !bytes.trim_ascii().is_empty() {
            let changes = changes.get_or_insert_with(|| {
                let mut changes = enforcer.local().clone();
                changes.remove_expired(now);
                changes
            });
            let line = String::from_utf8_lossy(&bytes).parse::<SpoolLine>();
            match line.and_then(|line| line.apply(changes, now, wall).map(|()| line)) {
                Ok(line) => applied.push(line),
                Err(cause) => {
                    refused += 1;
                    if refused <= LOGGED_LINES {
                        error!(by = "spool", "skipped a line: {}", logging::one_line(&cause));
                    }
                }
            }
        }
        bytes.clear();
    }
    let Some(changes) = changes else { return Ok(0) };
    enforcer.commit(Change { local: Some(Arc::new(changes)), ..Change::default() })?;
    match applied.len() {
        ..=LOGGED_LINES => {
            applied.iter().for_each(|it| info!(by = "spool", "{}", logging::one_line(it)))
        }
        count => info!(by = "spool", "applied {count} lines"),
    }
    Ok(length)
}
