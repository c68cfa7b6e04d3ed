//! Loads all lists of a configuration.

use std::{
    fs::File,
    io::Seek,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    Counts, ListReport, ListRole, copies,
    guard::Guard,
    read::{self, List, MAX_BYTES, MAX_ENTRIES},
};
use crate::{
    config::{Config, ListConfig},
    files,
    files::Draft,
    model::{Access, AddressSet, HostFacts, Lists},
    value::printable,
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
    directory: Option<PathBuf>,
    /// By position in `reports`.
    drafts: Vec<(usize, Draft)>,
}

impl Loaded {
    /// Makes the files that were read the last good copies. Call it once the lists are in force.
    /// A failure is noted in the file's report.
    pub fn keep_copies(&mut self) {
        let Some(directory) = &self.directory else { return };
        // A start without the usual configuration must not cost the copies.
        if self.drafts.is_empty() {
            return;
        }
        for (position, draft) in self.drafts.drain(..) {
            self.reports[position].not_copied = draft.commit().err().map(|e| e.to_string());
        }
        let files = self.reports.iter().filter_map(|report| report.file.as_ref());
        copies::keep_only(directory, &files.map(|file| copies::path(directory, file)).collect());
    }
}

pub fn load(config: &Config, host: &HostFacts, occasion: Occasion) -> Result<Loaded> {
    let mut loader = Loader {
        occasion,
        guard: Guard::new(host),
        room: MAX_ENTRIES,
        reports: Vec::new(),
        drafts: Vec::new(),
    };
    let mut lists = Lists {
        allow: loader.access(&config.allow, Access::Allow)?,
        deny: loader.access(&config.deny, Access::Deny)?,
        ..Lists::default()
    };
    for (position, rule) in config.rules.iter().enumerate() {
        if let Some(from) = &rule.from {
            let mut all: AddressSet = from.sources.iter().copied().collect();
            for file in &from.files {
                let role = ListRole::From { rule: rule.rule.name.clone() };
                all.extend(loader.file(file, role)?.ranges());
            }
            lists.from.push((position, all));
        }
        lists.to.extend(rule.to.iter().map(|to| (position, to.iter().copied().collect())));
    }
    let directory = match occasion {
        Occasion::Start(directory) | Occasion::Reload(directory) => Some(directory.to_owned()),
        Occasion::Check | Occasion::Rebuild(..) => None,
    };
    Ok(Loaded { lists, reports: loader.reports, directory, drafts: loader.drafts })
}

struct Loader<'a> {
    occasion: Occasion<'a>,
    guard: Guard,
    /// For further entries.
    room: usize,
    reports: Vec<ListReport>,
    drafts: Vec<(usize, Draft)>,
}

impl Loader<'_> {
    fn access(&mut self, config: &ListConfig, access: Access) -> Result<Vec<AddressSet>> {
        let role = |position| match access {
            Access::Allow => ListRole::Allow { position },
            Access::Deny => ListRole::Deny { position },
        };
        let mut sets = Vec::new();
        if !config.sources.is_empty() {
            let counts = Counts { entries: config.sources.len(), ..Counts::default() };
            let list = List::new(config.sources.iter().copied().collect(), counts);
            sets.push(self.record(list, ListReport::new(role(0), None)));
        }
        for file in &config.files {
            sets.push(self.file(file, role(sets.len()))?);
        }
        Ok(sets)
    }

    fn record(&mut self, list: List, report: ListReport) -> AddressSet {
        self.room = self.room.saturating_sub(list.counts.entries);
        self.reports.push(ListReport { counts: list.counts, ..report });
        list.addresses
    }

    fn file(&mut self, path: &Path, role: ListRole) -> Result<AddressSet> {
        let mut report = ListReport::new(role, Some(path));
        let list = match self.occasion {
            Occasion::Check => self.read(&open(path)?, path, &report)?,
            Occasion::Reload(directory) => self.read_and_copy(path, directory, &mut report)?,
            Occasion::Start(directory) => {
                self.read_and_copy(path, directory, &mut report).or_else(|cause| {
                    report.fallback = Some(format!("{cause:#}"));
                    report.not_copied = None;
                    self.read_copy(path, directory, &report).map_err(|_| cause)
                })?
            }
            Occasion::Rebuild(directory, earlier) => {
                if let Some(earlier) = earlier.iter().find(|r| r.file.as_deref() == Some(path)) {
                    report = ListReport { role: report.role, ..earlier.clone() };
                }
                match report.not_copied {
                    None => self.read_copy(path, directory, &report)?,
                    Some(_) => self.read(&open(path)?, path, &report)?,
                }
            }
        };
        Ok(self.record(list, report))
    }

    /// Reads the draft of the copy, so that what is kept is exactly what was found good.
    fn read_and_copy(&mut self, path: &Path, dir: &Path, report: &mut ListReport) -> Result<List> {
        let mut file = open(path)?;
        match copies::draft(&file, &copies::path(dir, path)) {
            Ok(draft) => {
                let list = self.read(draft.file(), path, report)?;
                self.drafts.push((self.reports.len(), draft));
                Ok(list)
            }
            // A full disk is no reason to go without the list.
            Err(error) => {
                report.not_copied = Some(error.to_string());
                file.rewind()?;
                self.read(&file, path, report)
            }
        }
    }

    fn read_copy(&self, path: &Path, directory: &Path, report: &ListReport) -> Result<List> {
        let copy = copies::path(directory, path);
        self.read(&open(&copy)?, &copy, report)
    }

    fn read(&self, file: &File, path: &Path, report: &ListReport) -> Result<List> {
        let guard = matches!(report.role, ListRole::Deny { .. }).then_some(&self.guard);
        read::read(file, path, guard, self.room)
    }
}

fn open(path: &Path) -> Result<File> {
    files::text::open(path, MAX_BYTES)
        .with_context(|| format!("cannot read {}", printable(path.display())))
}
