mod copies;
mod geo;
mod published;
mod shapes;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use tempfile::TempDir;

use super::{
    Loaded, MAX_ENTRIES, Occasion,
    collect::{Collector, List},
    format,
    guard::Guard,
    load,
};
use crate::{
    config::{Config, Flags, Selection},
    model::{AddressSet, HostFacts},
};

fn shown(set: &AddressSet) -> String {
    set.ranges().map(|range| range.to_string()).collect::<Vec<_>>().join(" ")
}

/// Reads `bytes` as the list of a rule.
fn list(bytes: impl AsRef<[u8]>) -> Result<List> {
    let guard = Guard::new(&HostFacts::default());
    let collector = Collector::new(None, &guard, MAX_ENTRIES);
    format::read(bytes.as_ref(), Path::new("list.txt"), &Selection::default(), collector)
}

/// A configuration and its files in a temporary directory.
struct Site {
    root: TempDir,
    state: PathBuf,
    host: HostFacts,
    config: String,
}

impl Site {
    /// With `list` in the deny file `bad.txt`.
    fn with(list: impl AsRef<[u8]>) -> Self {
        let root = tempfile::tempdir().unwrap();
        let (state, config) = (root.path().join("state"), "deny.files = ['bad.txt']".into());
        let site = Self { root, state, host: HostFacts::default(), config };
        site.download(list);
        site
    }

    fn download(&self, list: impl AsRef<[u8]>) {
        self.write("bad.txt", list);
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.root.path().join(name), bytes).unwrap();
    }

    fn load(&self, occasion: Occasion) -> Result<Loaded> {
        let path = self.root.path().join("config.toml");
        load(&Config::parse(&self.config, &path, &Flags::default())?, &self.host, occasion)
    }

    fn start(&self) -> Loaded {
        let mut loaded = self.load(Occasion::Enforce(&self.state)).unwrap();
        loaded.keep_copies();
        loaded
    }

    /// What the first deny list comes to.
    fn denied(&self) -> Result<String> {
        Ok(shown(&self.load(Occasion::Check)?.lists.deny[0]))
    }
}
