//! The shipped examples, and those in the manual, are valid and do what they say.

use std::{
    fs,
    path::{Path, PathBuf},
};

use ratelimit_policy::{
    config::{Config, Flags},
    lists,
    lists::Occasion,
    model::HostFacts,
    resolve::Inputs,
    store::Changes,
};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Each rule but `default`, which must pass everything, as its action and conditions.
fn rules_of(path: &Path) -> Vec<String> {
    let config = Config::load(Some(path), &Flags::default()).unwrap();
    let (host, none) = (HostFacts::default(), Changes::default());
    let loaded = lists::load(&config, &host, Occasion::Check).unwrap();
    assert!(loaded.reports.iter().all(|report| report.counts.entries > 0));
    let inputs = Inputs { config: &config, fleet: &none, local: &none, host: &host };
    let mut rules = inputs.listing(ratelimit_policy::clock::now()).rules;
    assert_eq!(rules.pop().unwrap().limits, Default::default());
    let directory = format!("{}/", path.parent().unwrap().display());
    (rules.iter())
        .map(|rule| format!("{} {}", rule.action, rule.matches.replace(&directory, "")))
        .collect()
}

#[test]
fn every_example_has_the_rules_that_it_describes() {
    let expected: [(&str, &[&str]); 7] = [
        ("dns-server", &["limit udp port 53", "limit tcp port 53,853 not established"]),
        ("game-server-docker", &["limit udp port 30015", "limit tcp port 30015 not established"]),
        (
            "game-server",
            &[
                "limit udp port 27015-27020",
                "limit tcp port 27015-27020 syn",
                "limit tcp port 27015-27020 not established",
            ],
        ),
        (
            "sip-server",
            &[
                "limit udp port 5060,5061",
                "limit tcp port 5060,5061 not established",
                "limit udp port 10000-20000",
            ],
        ),
        (
            "udp-reflection",
            &[
                "drop udp source port 19,111,389,1900,3702,11211",
                "limit udp source port 53,123",
                "limit udp fragment",
                "limit udp",
            ],
        ),
        (
            "web-behind-cdn",
            &[
                "pass port 80,443 from cdn.txt",
                "limit tcp port 80,443 not established",
                "limit udp port 443",
                "limit tcp port 22 syn",
            ],
        ),
        (
            "web-server",
            &[
                "limit tcp port 80,443 syn",
                "limit tcp port 22 syn",
                "limit tcp port 22,80,443 not established",
                "limit udp port 443",
            ],
        ),
    ];
    let directory = in_repository("examples");
    let paths = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    let configs = paths.filter(|path| path.extension().is_some_and(|end| end == "toml"));
    assert_eq!(configs.count(), expected.len());
    for (name, rules) in expected {
        assert_eq!(rules_of(&directory.join(name).with_extension("toml")), rules);
    }
}

#[test]
fn the_manual_shows_valid_toml() {
    for page in ["docs/configuration.md", "docs/lists.md"] {
        let manual = fs::read_to_string(in_repository(page)).unwrap();
        let blocks = manual.split("```toml").skip(1).map(|rest| rest.split("```").next().unwrap());
        let parse = |text| Config::parse(text, Path::new(page), &Flags::default()).unwrap();
        let configs: Vec<_> = blocks.map(parse).collect();
        assert!(configs.len() > 1, "{page}");
    }
}
