//! Where the maps are pinned. A folder's name tells the shape of what is in it, because a pinned
//! map is reused unchecked.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use ratelimit_api::paths::pin_name;

/// Raise this with every change to a type in the working maps, or to their sizes. Some formats
/// carry over to every later layout and so cannot change without a migration: the rule names and
/// counters in `totals`, `SourceKey`, `Slot` and `BanRecord`.
pub const LAYOUT: u32 = 4;
const FLOWS: &str = "flows-";
const WORKING: &str = "maps-";

pub struct MapPins {
    root: PathBuf,
    working: PathBuf,
    /// What this daemon has made, and takes away again if it fails to start.
    provisional: Vec<PathBuf>,
}

/// The working maps of another layout or size.
pub struct Predecessor {
    pub folder: PathBuf,
    pub layout: Option<u32>,
}

impl MapPins {
    pub fn open(root: &Path, max_sources: u32, online_cpus: u32) -> Result<Self> {
        let working = root.join(format!("{WORKING}{LAYOUT}-{max_sources}-{online_cpus}"));
        let mut pins = Self { root: root.to_owned(), working, provisional: Vec::new() };
        for folder in [pins.totals(), pins.flows(), pins.working.clone()] {
            if !folder.exists() {
                pins.provisional.push(folder);
            }
        }
        for folder in [pins.all_counters(), pins.flows(), pins.working.clone()] {
            fs::create_dir_all(&folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
        }
        Ok(pins)
    }

    pub fn map(&self, name: &str) -> PathBuf {
        let folder = match name {
            "NAMES" => self.totals(),
            "FLOWS" | "FLOW_STATE" | "PROTECTED" => self.flows(),
            _ => self.working.clone(),
        };
        folder.join(name)
    }

    pub fn counters(&self, interface: &str) -> PathBuf {
        self.all_counters().join(pin_name::of(interface))
    }

    pub fn counted_interfaces(&self) -> Result<Vec<String>> {
        Ok(names_in(&self.all_counters())?.iter().map(|name| pin_name::interface(name)).collect())
    }

    pub fn predecessors(&self) -> Result<Vec<Predecessor>> {
        let folders = names_in(&self.root)?.into_iter().filter(|name| name.starts_with(WORKING));
        let all = folders.map(|name| Predecessor {
            layout: name.split('-').nth(1).and_then(|number| number.parse().ok()),
            folder: self.root.join(name),
        });
        Ok(all.filter(|it| it.folder != self.working).collect())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.provisional.clear();
        let flows = names_in(&self.root)?.into_iter().filter(|name| name.starts_with(FLOWS));
        let old_flows = flows.map(|name| self.root.join(name)).filter(|it| *it != self.flows());
        for folder in self.predecessors()?.into_iter().map(|it| it.folder).chain(old_flows) {
            fs::remove_dir_all(&folder)
                .with_context(|| format!("cannot remove {}", folder.display()))?;
        }
        Ok(())
    }

    /// Their size is fixed, so they outlive a change of `max_sources`.
    fn flows(&self) -> PathBuf {
        self.root.join(format!("{FLOWS}{LAYOUT}"))
    }

    fn totals(&self) -> PathBuf {
        self.root.join("totals")
    }

    fn all_counters(&self) -> PathBuf {
        self.totals().join("counters")
    }
}

impl Drop for MapPins {
    fn drop(&mut self) {
        for folder in &self.provisional {
            // The error that ended the start is the one to report.
            let _ = fs::remove_dir_all(folder);
        }
    }
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let names = || -> io::Result<_> {
        fs::read_dir(folder)?.map(|it| Ok(it?.file_name().to_string_lossy().into_owned())).collect()
    };
    names().with_context(|| format!("cannot read {}", folder.display()))
}
