use std::{fs, time::Duration};

use proptest::prelude::*;
use ratelimit_testing::{assert_refused, parsed, seeded};

use super::*;
use crate::{
    model::{BanPolicy, Match, Prefixes, Protocol},
    testing::config,
    value::Algorithm,
};

const FULL: &str = r#"
interfaces = ["eth0", "eth1", "eth0"]
metrics = "127.0.0.1:9464"
mode = "generic"
group = "ops"
max_sources = 4096
new_sources = "10k/s"
exempt_own_connections = false

[default]
rate = 1000
burst = 2000
new_sources = "unlimited"

[[rule]]
name = "dns"
protocol = "udp"
ports = [53, "5300-5310"]
from = ["192.0.2.0/24"]
from_files = ["clients.txt"]
to = ["2001:db8::53"]
rate = "50/s"
burst = 125
bandwidth = "1mbit"
bandwidth_burst = "64KB"
algorithm = "leaky-bucket"
per = { ipv6 = 56 }
network = { rate = "800/s" }
total = { rate = "200k/s", burst = 7 }
ban = { after = 1000, within = "10s", for = "5m", fleet = true }
dry_run = true

[[rule]]
name = "syn"
syn = true
action = "drop"

[[override]]
source = "198.51.100.0/24"
rule = "dns"
rate = "500/s"

[allow]
sources = ["192.0.2.10"]
files = ["cdn.txt", "/srv/a.txt"]

[fleet]
url = "redis://fleet.internal:6379"
password_file = "secret"
"#;

fn parse(text: &str, flags: &Flags) -> Result<Config> {
    Config::parse(text, Path::new("/etc/test.toml"), flags)
}

#[test]
fn every_key_arrives() {
    let config = config(FULL);
    assert_eq!(config.interfaces, ["eth0", "eth1"]);
    assert_eq!((config.metrics, config.mode), (Some(parsed("127.0.0.1:9464")), Mode::Generic));
    assert_eq!((config.group.as_deref(), config.max_sources), (Some("ops"), 4096));
    assert!(!config.exempt_own_connections);
    let [dns, syn, default] = &config.rules[..] else { panic!("{:?}", config.rules) };
    let ports = vec![53..=53, 5300..=5310];
    assert_eq!(
        dns.rule.matches,
        Match { protocol: Some(Protocol::UDP), ports, ..Match::default() }
    );
    assert_eq!(
        dns.rule.limits.to_string(),
        "50/s burst 125, 1Mbit/s burst 64kB, leaky-bucket, total 200000/s burst 7"
    );
    assert_eq!(dns.rule.per, Prefixes { ipv4: 32, ipv6: 56 });
    assert_eq!(dns.rule.network.unwrap().0, Prefixes { ipv4: 24, ipv6: 48 });
    let (within, duration) = (Duration::from_secs(10), Duration::from_mins(5));
    assert_eq!(dns.rule.ban, Some(BanPolicy { after: 1000, within, duration, fleet: true }));
    assert_eq!((dns.rule.new_sources, dns.rule.dry_run), (Some(parsed("10k")), true));
    assert_eq!(paths(dns.from.as_ref().unwrap()), ["/etc/clients.txt"]);
    assert_eq!(dns.to, Some(vec![parsed("2001:db8::53")]));
    assert_eq!((syn.rule.action, syn.rule.matches.protocol), (Action::Drop, Some(Protocol::TCP)));
    assert_eq!(default.rule.limits.to_string(), "1000/s burst 2000");
    assert_eq!(default.rule.new_sources, None);
    assert_eq!(config.overrides[0].limit.rate, Some(parsed("500")));
    assert_eq!(paths(&config.allow), ["/etc/cdn.txt", "/srv/a.txt"]);
    assert_eq!(config.fleet.unwrap().password_file.unwrap(), Path::new("/etc/secret"));
}

#[test]
fn without_a_file_everything_passes() {
    let config = Config::from_flags(&Flags::default()).unwrap();
    let [RuleConfig { rule, origin: Origin::BuiltIn, .. }] = &config.rules[..] else { panic!() };
    assert_eq!((&*rule.name, rule.limits), ("default", Default::default()));
    assert_eq!(rule.new_sources, Some(parsed("50k/s")));
    assert!(config.exempt_own_connections && !config.dry_run && config.max_sources == 262_144);
}

#[test]
fn flags_win_value_by_value() {
    let limit = Limit { rate: Some(parsed("5")), ..Limit::default() };
    let flags =
        Flags { interfaces: vec!["lo".into()], limit, mode: Some(Mode::Auto), ..Flags::default() };
    let config = parse(FULL, &flags).unwrap();
    assert_eq!((&config.interfaces[..], config.mode), (&flags.interfaces[..], Mode::Auto));
    assert_eq!(config.rules[2].rule.limits.to_string(), "5/s burst 2000");
    assert_eq!(config.rules[2].origin, Origin::Flags);
    assert!(parse("[default]\nburst = 9", &flags).is_ok());

    let limit = Limit { algorithm: Some(Algorithm::FixedWindow), ..Limit::default() };
    let flags = Flags { limit, ..Flags::default() };
    let config = parse(FULL, &flags).unwrap();
    assert_eq!(config.rules[2].rule.limits.to_string(), "1000/s, fixed-window");
    assert_refused(Config::from_flags(&flags), &["needs a rate"]);
}

#[test]
fn errors_name_the_line_and_the_cause() {
    // The line at fault ends in a comment with the expected cause.
    let rule = |keys: &str| format!("[[rule]]\nname = 'a'\n{keys}");
    let limiting = |keys: &str| rule(&format!("rate = 1\n{keys}"));
    for text in [
        "\nrat = 5 # unknown field".to_owned(),
        "max_sources = 1023 # 1024 to 16777216".into(),
        "metrics = ':9464' # IP address and a port".into(),
        "interfaces = 'eth0' # brackets".into(),
        "interfaces = ['eth0 eth1'] # one name a string".into(),
        "interfaces = ['eth0:1'] # label of an address".into(),
        format!("interfaces = ['{}'] # no interface name", "x".repeat(128)),
        format!("interfaces = {:?} # than 256", Vec::from_iter((0..257).map(|n| format!("v{n}")))),
        "new_sources = 'none' # unlimited".into(),
        "[default]\nrate = 100/s # quoted".into(),
        "[default]\nrate = “100/s” # straight quotes".into(),
        "[default]\nrate =\u{a0}100 # special space".into(),
        "[default]\n\u{a0}\u{a0}rate = 100 # special space".into(),
        "[deny]\nsources = [192.0.2.1] # quotes".into(),
        "[rule] # double brackets\nname = 'a'".into(),
        "[default]\nburst = 5 # needs a rate".into(),
        "[default]\nrate = 1\nports = [1] # [[rule]]".into(),
        "[default]\naction = 'drop' # [[rule]]".into(),
        "[default]\nban = { after = 1, within = '1s', for = '1s' } # add a rate".into(),
        "[deny]\nsources = [\n'192.0.2.1',\n'192.0.2.01', # leading zero\n]".into(),
        "\n[[rule]] # no name\nrate = 1".into(),
        "\n[[rule]] # no limit\nname = 'a'".into(),
        "[[rule]]\nname = 'default' # is taken".into(),
        limiting("[[rule]]\nname = 'a' # earlier rule"),
        rule("action = 'pass'\nrate = 1 # no effect"),
        rule("action = 'drop'\ntotal = { rate = 1 } # no effect"),
        rule("rate = '1/30d'\nburst = 366 # 30 years"),
        limiting("algorithm = 'fixed-window'\nburst = 5 # has no burst"),
        limiting("bandwidth_burst = 5 # needs a bandwidth"),
        limiting("protocol = 'icmp'\nports = [1] # tcp or udp"),
        limiting("protocol = 'udp'\nsyn = true # tcp"),
        limiting("protocol = 'udp'\nestablished = false # tcp"),
        limiting("syn = true\nestablished = true # SYN"),
        limiting("fragment = true\nestablished = false # later fragment"),
        limiting("fragment = true\nsource_ports = [1] # later fragment"),
        limiting("ports = [] # is empty"),
        limiting("from = [] # is empty"),
        limiting("ports = [65536] # 65535"),
        limiting("ports = ['9-1'] # backwards"),
        limiting("per = { ipv4 = 33 } # 1 to 32"),
        limiting("per = { ipv5 = 3 } # unknown field"),
        limiting("per = { ipv4 = 16 }\nnetwork = { rate = 5 } # smaller than a source"),
        limiting("total = '5/s' # a table such as"),
        limiting("ban = { after = 0, within = '1s', for = '1s' } # 1 to 1000000000"),
        limiting("ban = { after = 1, within = '31d', for = '1s' } # 30 days"),
        limiting("[[override]]\nsource = '::1'\nrule = 'b' # the rules are a, default\nrate = 1"),
        "[[override]] # needs a rate\nsource = '::1'\nburst = 1".into(),
        "[[override]] # no limit\nsource = '::1'".into(),
    ] {
        let (line, cause) = (text.lines().zip(1..))
            .find_map(|(line, number)| Some((number, line.split_once(" # ")?.1)))
            .unwrap();
        let text = text.replace(&format!(" # {cause}"), "");
        assert_refused(parse(&text, &Flags::default()), &[&format!("test.toml:{line}: "), cause]);
    }
}

#[test]
fn rules_and_ban_lengths_are_bounded() {
    let rules = |count: u32, keys: &dyn Fn(u32) -> String| {
        let rule = |i| format!("[[rule]]\nname = 'r{i}'\nrate = 1\n{}\n", keys(i));
        parse(&(0..count).map(rule).collect::<String>(), &Flags::default())
    };
    assert!(rules(256, &|_| String::new()).is_ok());
    assert_refused(rules(257, &|_| String::new()), &[":1025: ", "256 rules"]);
    for (family, longest) in [("ipv4", 32), ("ipv6", 128)] {
        let ban = "ban = { after = 1, within = '1s', for = '1s' }";
        let keys = |i| format!("per = {{ {family} = {} }}\n{ban}", longest - i);
        assert!(rules(4, &keys).is_ok());
        assert_refused(rules(5, &keys), &[":25: ", "different lengths"]);
    }
}

#[test]
fn a_password_is_never_shown() {
    for url in ["redis://u:hunter2@h:1", "redis://:a?hunter2@h", "unix:///s?pass=a@hunter2"] {
        let config = config(&format!("[fleet]\nurl = '{url}'"));
        assert!(!format!("{config:?}").contains("hunter2"));
        assert_eq!(config.fleet.unwrap().url.expose(), url);
    }
    for text in [
        "fleet = 'redis://:hunter2@h'",
        "url = 'redis://:hunter2@h'",
        "[fleet]\nurl = 'http://:hunter2@h'",
        "[fleet]\nurl = 'redis://:hunter2@h",
        "[fleet]\nurl = redis://:hunter2@h",
        "[fleet]\nurl = 'redis://h'\npassword = 'hunter2'",
        "[fleet]\nurl = 'redis://h'\nauth = 'hunter2'",
        "[fleet]\nurl = 'redis://h'\nhunter2",
        "fleet = { url = 'redis://:hunter2@h', prefix = '' }",
    ] {
        let message = format!("{:?}", parse(text, &Flags::default()).unwrap_err());
        assert!(message.contains("test.toml:") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("config.toml");
    let load = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        Config::load(Some(&path), &Flags::default()).unwrap()
    };
    let windows = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = load(FULL.as_bytes());
    assert_eq!(load(windows.as_bytes()), clean);
    assert_eq!(load(&utf16), clean);
    assert_eq!(load(&[b"# caf\xe9", FULL.as_bytes()].concat()), clean);

    fs::write(directory.path().join("secret"), "\u{feff}p w\r\n").unwrap();
    assert_eq!(clean.fleet.unwrap().password().unwrap().as_deref(), Some("p w"));
    assert_refused(Config::load(Some(directory.path()), &Flags::default()), &["regular file"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_mangled_file_is_valid_or_refused_with_a_line(
        start in 0..FULL.len(), length in 0..12usize, text in "[-0-9a-z\\[\\]{}=\"é\n.]{0,6}",
    ) {
        let mut mangled = FULL.to_owned();
        mangled.replace_range(start..(start + length).min(FULL.len()), &text);
        if let Err(error) = parse(&mangled, &Flags::default()) {
            prop_assert!(error.to_string().starts_with("/etc/test.toml:"), "{error}");
        }
    }
}

fn paths(list: &super::ListConfig) -> Vec<&str> {
    list.files.iter().map(|file| file.path.to_str().unwrap()).collect()
}
