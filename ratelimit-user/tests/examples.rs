//! The shipped examples, and those in the manual, are valid and do what they say.

use std::{
    fs,
    path::{Path, PathBuf},
};

use ratelimit_policy::{
    config::{Config, Flags},
    edit::{AccessRequest, UnsetRequest},
    lists,
    lists::Occasion,
    model::{Access, HostFacts},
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
    let expected: [(&str, &[&str]); 6] = [
        ("dns-server", &["limit udp port 53", "limit tcp port 53,853 syn"]),
        ("game-server-docker", &["limit udp port 30015"]),
        ("game-server", &["limit udp port 27015-27020", "limit tcp port 27015-27020 syn"]),
        ("sip-server", &["limit port 5060,5061", "limit udp port 10000-20000"]),
        (
            "udp-reflection",
            &[
                "drop udp source port 19,111,389,1900,3702,11211",
                "limit udp source port 53,123",
                "limit udp fragment",
            ],
        ),
        (
            "web-behind-cdn",
            &["pass port 80,443 from cdn.txt", "limit port 80,443", "limit tcp port 22 syn"],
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
    let manual = fs::read_to_string(in_repository("docs/configuration.md")).unwrap();
    let blocks: Vec<_> =
        manual.split("```toml").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    // The later blocks add to the first, which has a [deny] table of its own.
    let first = blocks[0].split("[deny]").next().unwrap();
    for text in [blocks[0].to_owned(), format!("{first}{}", blocks[1..].concat())] {
        Config::parse(&text, Path::new("manual"), &Flags::default()).unwrap();
    }
}

#[test]
fn a_fail2ban_jail_lifts_only_its_own_ban() {
    let action = fs::read_to_string(in_repository("examples/fail2ban/ratelimit.conf")).unwrap();
    let (config, now) =
        (Config::from_flags(&Flags::default()).unwrap(), ratelimit_policy::clock::now());
    let mut changes = Changes::default();
    for (key, jail) in [("actionban", "sshd"), ("actionban", "sip"), ("actionunban", "sshd")] {
        let command = action.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        let command = command.replace("<ip>", "203.0.113.7").replace("<name>", jail);
        let words: Vec<_> = command.split_whitespace().collect();
        let ["=", "ratelimit", verb, source, "--tag", tag] = words[..] else { panic!("{command}") };
        let (sources, tag) = (vec![source.parse().unwrap()], Some(tag.parse().unwrap()));
        match verb {
            "deny" => {
                let request = AccessRequest { access: Access::Deny, sources, tag, duration: None };
                changes.add(&request, &config, now).unwrap();
            }
            "unset" => {
                let request = UnsetRequest::Sources { sources, tag, rule: None };
                changes.unset(&request, &config, now).unwrap();
            }
            _ => panic!("{command}"),
        }
    }
    let left: Vec<_> = changes.entries(now).map(|(key, _)| key.to_string()).collect();
    assert_eq!(left, ["deny 203.0.113.7 (tag f2b-sip)"]);
}
