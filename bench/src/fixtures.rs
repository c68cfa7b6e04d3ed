//! The policies that are measured.

use std::fmt::{Display, Write};
use std::net::{Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use ratelimit_lab::Family;

pub const DENY_FILE: &str = "deny.txt";
/// On the lab host's own loopback interface.
pub const METRICS: &str = "127.0.0.1:9464";

/// A configuration, and the deny list that goes with it.
#[derive(Clone)]
pub struct Policy {
    pub config: String,
    pub list: Option<DenyList>,
    /// The name and text of another file beside the configuration.
    pub file: Option<(&'static str, &'static str)>,
}

#[derive(Clone, Copy)]
pub struct DenyList {
    pub family: Family,
    pub entries: usize,
}

impl Policy {
    pub fn new(config: impl Into<String>) -> Self {
        Self { config: config.into(), list: None, file: None }
    }

    /// What `run --rate RATE` enforces.
    pub fn plain(rate: u64) -> Self {
        Self::new(format!("[default]\nrate = \"{rate}/s\"\n"))
    }

    /// A rule for UDP to port 9, after `others` on ports and networks that do not match it.
    pub fn rules(others: u8, rate: u64) -> Self {
        let rule = |name: &str, matches: &str| {
            format!("[[rule]]\nname = \"{name}\"\n{matches}\nrate = \"{rate}/s\"\n")
        };
        let other = |n: u8| {
            let port = 1000 + 10 * u16::from(n);
            let matches = match n % 4 {
                0 => format!("protocol = \"udp\"\nports = [{port}]"),
                1 => format!("protocol = \"tcp\"\nports = [\"{port}-{}\"]", port + 5),
                2 => format!("protocol = \"udp\"\nsource_ports = [{port}]"),
                _ => format!("from = [\"10.{n}.0.0/16\", \"2001:db8:{n}::/48\"]"),
            };
            rule(&format!("other-{n}"), &matches)
        };
        let others: String = (0..others).map(other).collect();
        Self::new(others + &rule("measured", "protocol = \"udp\"\nports = [9]"))
    }

    /// 256 rules, 1,000 overrides and a deny list of a million entries.
    pub fn large(family: Family, rate: u64) -> Self {
        let mut rng = Rng::with_seed(1);
        let mut policy = Self::rules(255, rate);
        for _ in 0..1000 {
            let source = random_network(&mut rng, family);
            policy.config += &format!("[[override]]\nsource = \"{source}\"\nrate = \"500/s\"\n");
        }
        policy.denying(family, 1_000_000)
    }

    pub fn with_metrics(self) -> Self {
        self.with("metrics", format_args!("'{METRICS}'"))
    }

    /// Adds a top-level key.
    pub fn with(self, key: &str, value: impl Display) -> Self {
        Self { config: format!("{key} = {value}\n{}", self.config), ..self }
    }

    pub fn denying(self, family: Family, entries: usize) -> Self {
        let config = format!("{}[deny]\nfiles = [\"{DENY_FILE}\"]\n", self.config);
        Self { config, list: Some(DenyList { family, entries }), ..self }
    }
}

impl DenyList {
    pub fn text(self) -> String {
        let mut rng = Rng::with_seed(2);
        (0..self.entries).fold(String::new(), |mut text, _| {
            let network = random_network(&mut rng, self.family);
            let single = network.prefix_len() == network.max_prefix_len();
            let entry: &dyn Display = if single { &network.addr() } else { &network };
            writeln!(text, "{entry}").expect("a string takes any text");
            text
        })
    }
}

/// Scattered over the space that the driver's sources come from: nine in ten are one source, and
/// the rest networks, as in published lists.
fn random_network(rng: &mut Rng, family: Family) -> IpNet {
    let (v4, v6) = match rng.u32(..1000) {
        0 => (20, 32),
        1..100 => (24, 48),
        100..200 => (32, 128),
        _ => (32, 64),
    };
    let network: IpNet = match family {
        Family::V4 => {
            Ipv4Net::new_assert(Ipv4Addr::from_bits(rng.u32(1 << 24..224 << 24)), v4).into()
        }
        Family::V6 => {
            Ipv6Net::new_assert(Ipv6Addr::from_bits(0x2a << 120 | rng.u128(..) >> 8), v6).into()
        }
    };
    network.trunc()
}
