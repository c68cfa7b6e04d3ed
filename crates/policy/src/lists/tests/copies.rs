use std::{fs, path::PathBuf};

use anyhow::Result;
use ratelimit_testing::{assert_refused, parsed};
use tempfile::TempDir;

use super::shown;
use crate::{
    config::{Config, Flags},
    lists::{ListRole, Loaded, Occasion, load},
    model::HostFacts,
};

struct Site {
    root: TempDir,
    state: PathBuf,
    host: HostFacts,
    config: &'static str,
}

impl Site {
    fn with(list: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let (state, config) = (root.path().join("state"), "deny.files = ['bad.txt']");
        let site = Self { root, state, host: HostFacts::default(), config };
        site.download(list);
        site
    }

    fn download(&self, list: &str) {
        fs::write(self.root.path().join("bad.txt"), list).unwrap();
    }

    fn load(&self, occasion: Occasion) -> Result<Loaded> {
        let path = self.root.path().join("config.toml");
        load(&Config::parse(self.config, &path, &Flags::default())?, &self.host, occasion)
    }

    fn start(&self) -> Loaded {
        let mut loaded = self.load(Occasion::Start(&self.state)).unwrap();
        loaded.keep_copies();
        loaded
    }
}

#[test]
fn a_failed_download_fails_a_reload_but_not_a_start() {
    let site = Site::with("192.0.2.1");
    assert_eq!(site.start().reports[0].fallback, None);
    site.download("<html>");
    assert_refused(site.load(Occasion::Reload(&site.state)), &["bad.txt:1: "]);
    assert_refused(site.load(Occasion::Check), &["bad.txt:1: "]);
    for cause in ["web page", "cannot read"] {
        let loaded = site.start();
        assert_eq!(shown(&loaded.lists.deny[0]), "192.0.2.1");
        assert!(loaded.reports[0].fallback.as_ref().unwrap().contains(cause));
        _ = fs::remove_file(site.root.path().join("bad.txt"));
    }
    assert_eq!(fs::read_dir(&site.state).unwrap().count(), 1);
}

#[test]
fn only_lists_that_came_into_force_are_kept() {
    let site = Site::with("192.0.2.1");
    site.load(Occasion::Check).unwrap().keep_copies();
    assert!(!site.state.exists());
    drop(site.load(Occasion::Reload(&site.state)).unwrap());
    site.download("");
    assert_refused(site.load(Occasion::Start(&site.state)), &["bad.txt:1: ", "no entries"]);
}

#[test]
fn a_rebuild_follows_the_host_and_not_the_file() {
    let mut site = Site::with("10.0.0.0/8\n192.0.2.0/24");
    site.host.addresses = vec![parsed("10.0.0.1")];
    let first = site.start();
    assert_eq!(shown(&first.lists.deny[0]), "192.0.2.0/24");
    site.download("198.51.100.1");
    site.host.addresses = vec![parsed("192.0.2.1")];
    let second = site.load(Occasion::Rebuild(&site.state, &first.reports)).unwrap();
    assert_eq!(shown(&second.lists.deny[0]), "10.0.0.0/8");
}

#[test]
fn a_list_applies_even_if_it_cannot_be_copied() {
    let site = Site::with("192.0.2.1");
    fs::write(&site.state, "a file in place of the directory").unwrap();
    let first = site.start();
    assert!(first.reports[0].to_string().contains("no copy was kept"));
    let second = site.load(Occasion::Rebuild(&site.state, &first.reports)).unwrap();
    assert_eq!([&first, &second].map(|l| shown(&l.lists.deny[0])), ["192.0.2.1"; 2]);
}

#[test]
fn each_list_has_its_place_and_only_deny_files_are_guarded() {
    let mut site = Site::with("169.254.0.1");
    site.config = "allow.files = ['bad.txt']
        deny = { sources = ['169.254.0.2'], files = ['bad.txt'] }
        rule = [{ name = 'a', rate = 1, to = ['::1'] },
                { name = 'b', rate = 1, from = ['::2'], from_files = ['bad.txt'] }]";
    let Loaded { lists, reports, .. } = site.start();
    assert_eq!(shown(&lists.allow[0]), "169.254.0.1");
    assert_eq!(lists.deny.iter().map(shown).collect::<Vec<_>>(), ["169.254.0.2", ""]);
    assert_eq!((lists.to[0].0, &*shown(&lists.to[0].1)), (0, "::1"));
    assert_eq!((lists.from[0].0, &*shown(&lists.from[0].1)), (1, "169.254.0.1 ::2"));
    assert_eq!(reports[2].role, ListRole::Deny { position: 1 });
    let json = serde_json::to_string(&reports).unwrap();
    assert_eq!(serde_json::from_str::<Vec<crate::lists::ListReport>>(&json).unwrap(), reports);

    site.download("# nobody");
    site.config = "rule = [{ name = 'a', action = 'pass', from_files = ['bad.txt'] }]";
    assert_eq!(site.start().lists.from, [(0, Default::default())]);
}
