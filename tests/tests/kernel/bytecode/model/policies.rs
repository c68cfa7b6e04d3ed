//! Random configurations, and what commands could add to them.

use std::fmt;

use fastrand::Rng;
use ipnet::IpNet;
use ratelimit_policy::{
    clock::Moment,
    config::Config,
    model::{Access, Action, Entry, Limit, Limits, Override, Policy},
};
use ratelimit_tests::ip;

use super::{
    pick,
    probes::{DESTINATIONS, SOURCES},
};
use crate::bytecode::rig::{MILLISECOND, parse};

const RATES: &[&str] = &["1/2s", "1/s", "2/s", "5/s", "10/s"];
const BANDWIDTHS: &[&str] = &["500B/s", "1000B/s"];
/// A sliding window comes last, since commands leave it out: the model does not follow two
/// that take turns in one source's cells.
const ALGORITHMS: &[&str] = &["token-bucket", "leaky-bucket", "fixed-window", "sliding-window"];

pub struct Draft {
    top: String,
    rules: Vec<String>,
    tables: String,
}

impl Draft {
    pub fn random(random: &mut Rng) -> Self {
        let rules = (0..pick(random, &[0, 1, 3, 6])).map(|_| rule(random)).collect();
        let default = valid(random, |random| format!("[default]\n{}", limits(random)));
        let [allow, deny] =
            [(); 2].map(|()| sometimes(random, 3, |it| list(it, "sources", SOURCES)));
        Self {
            top: String::new(),
            rules,
            tables: format!("{default}[allow]\n{allow}[deny]\n{deny}"),
        }
    }

    /// Moves the rules about and replaces some.
    pub fn change(&mut self, random: &mut Rng) -> Config {
        random.shuffle(&mut self.rules);
        if let Some(last) = self.rules.last_mut().filter(|_| random.bool()) {
            *last = rule(random);
        }
        self.top = format!("dry_run = {}\n", random.u8(..8) == 0)
            + &format!("exempt_own_connections = {}\n", random.u8(..8) != 0);
        parse(&self.to_string()).unwrap()
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}{}", self.top, self.rules.concat(), self.tables)
    }
}

/// Entries, overrides and limits, many of which end while the traffic runs.
pub fn add_timed(policy: &mut Policy, random: &mut Rng, now: u64) {
    let soon = |random: &mut Rng| Moment(now + random.u64(1..4000) * MILLISECOND);
    let end = |random: &mut Rng| if random.u8(..4) == 0 { Moment::NEVER } else { soon(random) };
    for _ in 0..random.u8(..3) {
        let access = pick(random, &[Access::Allow, Access::Deny]);
        policy.entries.push(Entry { source: network(random, SOURCES), access, until: end(random) });
    }
    for _ in 0..random.u8(..4) {
        let name = &policy.rules[random.usize(..policy.rules.len())].name;
        let rule = random.bool().then(|| name.clone());
        let (source, limit) = (network(random, SOURCES), limit(random));
        policy.overrides.push(Override { source, rule, limit, until: end(random) });
    }
    for rule in policy.rules.iter_mut().filter(|rule| rule.action == Action::Limit) {
        if random.u8(..5) == 0 {
            rule.timed = vec![(Limits { source: limit(random), ..rule.limits }, soon(random))];
        }
    }
}

fn limit(random: &mut Rng) -> Limit {
    Limit {
        rate: pick(random, RATES).parse().ok(),
        bandwidth: (random.u8(..4) == 0).then(|| pick(random, BANDWIDTHS).parse().unwrap()),
        algorithm: pick(random, &ALGORITHMS[..3]).parse().ok(),
        ..Limit::default()
    }
}

fn rule(random: &mut Rng) -> String {
    valid(random, |random| {
        let ports = ["[53]", "['53-54', 443]", "[0, 40000]", "['54-40000']"];
        [
            format!("[[rule]]\nname = 'r{}'\n", random.u64(..)),
            key(random, 2, "protocol", &["'tcp'", "'udp'", "'icmp'", "47"]),
            key(random, 3, "ports", &ports),
            key(random, 6, "source_ports", &ports),
            key(random, 6, "syn", &["true", "false"]),
            key(random, 5, "established", &["true", "false"]),
            key(random, 6, "fragment", &["true", "false"]),
            sometimes(random, 4, |random| list(random, "from", SOURCES)),
            sometimes(random, 5, |random| list(random, "to", DESTINATIONS)),
            match random.u8(..6) {
                0 => "action = 'pass'\n".to_owned() + &key(random, 5, "dry_run", &["true"]),
                1 => "action = 'drop'\n".to_owned() + &key(random, 5, "dry_run", &["true"]),
                _ => limits(random),
            },
        ]
        .concat()
    })
}

fn limits(random: &mut Rng) -> String {
    let quoted = |random: &mut Rng, name, values| format!("{name} = '{}'\n", pick(random, values));
    let per = ["{ ipv4 = 24, ipv6 = 48 }", "{ ipv4 = 31, ipv6 = 65 }", "{ ipv6 = 128 }"];
    let networks = ["{ rate = '5/s' }", "{ ipv4 = 16, ipv6 = 32, rate = '2/s', burst = 3 }"];
    let bans = [
        "{ after = 5, within = '1s', for = '300ms' }",
        "{ after = 20, within = '2s', for = '2s' }",
    ];
    [
        if random.u8(..5) == 0 { String::new() } else { quoted(random, "rate", RATES) },
        key(random, 4, "burst", &["1", "3", "12"]),
        sometimes(random, 3, |random| {
            quoted(random, "bandwidth", BANDWIDTHS)
                + &key(random, 2, "bandwidth_burst", &["1000", "2500"])
        }),
        quoted(random, "algorithm", ALGORITHMS),
        key(random, 3, "per", &per),
        key(random, 6, "dry_run", &["true"]),
        // With a burst of one, a total has none to keep for the sources that came first.
        match random.u8(..3) {
            0 => key(random, 1, "ban", &bans),
            _ => {
                key(random, 3, "network", &networks)
                    + &key(random, 4, "total", &["{ rate = '10/s', burst = 1 }"])
            }
        },
    ]
    .concat()
}

/// Draws until the configuration accepts the result.
fn valid(random: &mut Rng, draw: impl Fn(&mut Rng) -> String) -> String {
    (0..1000).map(|_| draw(random)).find(|text| parse(text).is_ok()).unwrap()
}

fn sometimes(random: &mut Rng, one_in: u8, draw: impl Fn(&mut Rng) -> String) -> String {
    if random.u8(..one_in) == 0 { draw(random) } else { String::new() }
}

fn key(random: &mut Rng, one_in: u8, name: &str, values: &[&str]) -> String {
    sometimes(random, one_in, |random| format!("{name} = {}\n", pick(random, values)))
}

fn list(random: &mut Rng, name: &str, around: &[&str]) -> String {
    format!("{name} = ['{}', '{}']\n", network(random, around), network(random, around))
}

fn network(random: &mut Rng, around: &[&str]) -> IpNet {
    let address = ip(pick(random, around));
    let prefixes =
        if address.is_ipv4() { [16, 24, 25, 31, 32, 32] } else { [32, 63, 64, 65, 127, 128] };
    IpNet::new(address, pick(random, &prefixes)).unwrap().trunc()
}
