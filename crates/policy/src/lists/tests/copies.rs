//! Last good copies, and lists that shrink.

use std::fs;

use ratelimit_testing::{assert_refused, parsed};

use super::{Site, shown};
use crate::lists::{ListRole, Loaded, Occasion};

#[test]
fn a_failed_download_fails_a_check_and_gives_way_to_the_last_good_copy() {
    let site = Site::with("192.0.2.1");
    assert_eq!(site.start().reports[0].state.fallback, None);
    site.download("<html>");
    assert_refused(site.load(Occasion::Check), &["bad.txt:1: "]);
    for cause in ["web page", "cannot read"] {
        let loaded = site.start();
        assert_eq!(shown(&loaded.lists.deny[0]), "192.0.2.1");
        assert!(loaded.reports[0].state.fallback.as_ref().unwrap().contains(cause));
        _ = fs::remove_file(site.root.path().join("bad.txt"));
    }
    assert_eq!(fs::read_dir(&site.state).unwrap().count(), 2, "the copy and the sizes");
}

#[test]
fn only_lists_that_came_into_force_are_kept() {
    let site = Site::with("192.0.2.1");
    site.load(Occasion::Check).unwrap().keep_copies();
    assert!(!site.state.exists());
    drop(site.load(Occasion::Enforce(&site.state)).unwrap());
    site.download("");
    assert_refused(site.load(Occasion::Enforce(&site.state)), &["bad.txt:1: ", "no entries"]);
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
                { name = 'b', rate = 1, from = ['::2'], from_files = ['bad.txt'] }]"
        .into();
    let Loaded { lists, reports, .. } = site.start();
    assert_eq!(shown(&lists.allow[0]), "169.254.0.1");
    assert_eq!(lists.deny.iter().map(shown).collect::<Vec<_>>(), ["169.254.0.2", ""]);
    assert_eq!((lists.to[0].0, &*shown(&lists.to[0].1)), (0, "::1"));
    assert_eq!((lists.from[0].0, &*shown(&lists.from[0].1)), (1, "169.254.0.1 ::2"));
    assert_eq!(reports[2].role, ListRole::Deny { position: 1 });
    let json = serde_json::to_string(&reports).unwrap();
    assert_eq!(serde_json::from_str::<Vec<crate::lists::ListReport>>(&json).unwrap(), reports);

    site.download("# nobody");
    site.config = "rule = [{ name = 'a', action = 'pass', from_files = ['bad.txt'] }]".into();
    assert_eq!(site.start().lists.from, [(0, Default::default())]);
}

#[test]
fn a_file_that_is_bad_for_one_list_does_not_replace_the_copy() {
    let mut site = Site::with("::2,a\n::3,b");
    site.config = "allow.files = [{ path = 'bad.txt', where = { 2 = 'a' } }]
        deny.files = [{ path = 'bad.txt', where = { 2 = 'b' } }]"
        .into();
    site.start();
    site.download("::4,a");
    for _ in 0..2 {
        let lists = site.start().lists;
        assert_eq!([&lists.allow[0], &lists.deny[0]].map(shown), ["::2", "::3"]);
    }
}

#[test]
fn a_list_that_lost_nine_tenths_is_warned_of_until_it_grows_or_is_accepted() {
    let site = Site::with("");
    let shrunk_from = |entries: usize| {
        site.download((1..=entries).map(|n| format!("192.0.2.{n}\n")).collect::<String>());
        site.start().reports[0].shrunk_from
    };
    let sizes = [200, 20, 20, 100, 11, 100, 10];
    assert_eq!(sizes.map(shrunk_from), [None, Some(200), Some(200), None, None, None, Some(100)]);
    let mut loaded = site.load(Occasion::Enforce(&site.state)).unwrap();
    let rebuilt = site.load(Occasion::Rebuild(&site.state, &loaded.reports)).unwrap();
    assert!(rebuilt.reports[0].to_string().contains("shrank from 100 entries to 10"));
    loaded.accept_sizes();
    loaded.keep_copies();
    assert_eq!(shrunk_from(10), None);
}
